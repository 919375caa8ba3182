"""Compiles one version of the policy files: all of it comes into force, or none."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from policysched._compiler import Bundle, InvalidBundleError, compile_bundle
from policysched._engine import internal_error
from policysched._language import Diagnostic

log = logging.getLogger(__name__)

_DIAGNOSTICS_SHOWN = 20


@dataclass(frozen=True, slots=True)
class LoadFailure:
    cause: str
    diagnostics: tuple[Diagnostic, ...] = ()

    def __str__(self) -> str:
        errors = [found.one_line() for found in self.diagnostics if found.severity == "error"]
        return "; ".join(errors[:_DIAGNOSTICS_SHOWN]) or self.cause


def load(sources: Mapping[str, str]) -> Bundle | LoadFailure:
    """Blank files are taken for an accident. To have no rules on purpose, leave a comment."""
    if not any(text.strip() for text in sources.values()):
        return LoadFailure("it holds no .pol file with any text")
    try:
        return compile_bundle(sources)
    except InvalidBundleError as error:
        return LoadFailure("its policies have errors", tuple(error.diagnostics))
    except Exception as error:  # or one edit would put every replica into a crash loop
        log.exception("the compiler failed")
        return LoadFailure(f"compiling it failed with an {internal_error(error)}")


def log_accepted(origin: str, bundle: Bundle) -> None:
    log.info("bundle %s from %s is in force", bundle.hash, origin)
    log_warnings(bundle.warnings)


def log_warnings(warnings: Sequence[Diagnostic]) -> None:
    for warning in warnings[:_DIAGNOSTICS_SHOWN]:
        log.warning("%s", warning.one_line())


def describe_fallback(in_force: Bundle | None) -> str:
    if in_force is None:
        return "no usable bundle remains, so nothing is scheduled"
    return f"bundle {in_force.hash} stays in force"
