"""`check`, and the forms in which the other calls take a policy."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from policysched._api.cluster import Cluster, StrPath, objects_of
from policysched._escaping import inert
from policysched._files import InputError, read_config, read_policies

if TYPE_CHECKING:
    from policysched._compiler import Bundle
    from policysched._language import CheckedBundle


@dataclass(frozen=True, slots=True, kw_only=True)
class Diagnostic:
    """An error or a warning about a policy. Lines and columns count from 1."""

    file: str
    line: int
    column: int
    severity: Literal["error", "warning"]
    code: str
    message: str
    help: str | None

    def __str__(self) -> str:
        text = f"{self.file}:{self.line}:{self.column}: {self.severity}[{self.code}]: "
        return inert(text + self.message + (f" ({self.help})" if self.help else ""))


class PolicyError(InputError):
    """A policy has errors, so it cannot be used. `diagnostics` has its warnings too."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = tuple(diagnostics)
        super().__init__(self.diagnostics)

    def __str__(self) -> str:
        return "\n".join(str(each) for each in self.diagnostics if each.severity == "error")


class CheckResult:
    """What `check` found. Passed as a policy, it saves reading and checking the files again."""

    def __init__(
        self, sources: Mapping[str, str], checked: CheckedBundle, reported: CheckedBundle
    ) -> None:
        from policysched._language import workload_fields

        self._sources = sources
        self._checked = checked
        self._diagnostics = reported.diagnostics  # with the warnings that need a cluster
        self._has_queues = any(rule.kind == "queue" for p in checked.policies for rule in p.rules)
        self._reads_workloads = any(workload_fields(p.expressions()) for p in checked.policies)
        self.ok = checked.ok
        self.diagnostics = tuple(
            Diagnostic(
                file=each.span.file,
                line=each.span.line,
                column=each.span.column,
                severity=each.severity,
                code=each.code,
                message=each.message,
                help=each.help,
            )
            for each in reported.diagnostics
        )

    def to_dict(self) -> dict[str, Any]:
        """What `policysched validate --format json` prints."""
        from policysched._output import validate

        found = list(map(validate.Diagnostic.of, self._diagnostics))
        return validate.ValidateOutput(found).to_dict()

    def __repr__(self) -> str:
        errors = sum(each.severity == "error" for each in self.diagnostics)
        warnings = len(self.diagnostics) - errors
        return f"<CheckResult files={len(self._sources)} errors={errors} warnings={warnings}>"


Policy = StrPath | Iterable[StrPath] | Mapping[str, str] | CheckResult


def check(
    policy: Policy, *, cluster: Cluster | None = None, config: StrPath | None = None
) -> CheckResult:
    """Report a policy's errors and warnings, as `policysched validate` does.

    `policy` is a path, a list of paths, or a dict from file names to their text. With a
    `cluster`, the warnings include rules that do not suit its nodes. With the path of a
    `config` file, they include the names in `node.metrics` that it has no query for.
    """
    from policysched._language import check_bundle, unknown_metrics

    if isinstance(policy, CheckResult):
        sources, checked = policy._sources, policy._checked
    else:
        sources = _read(policy)
        checked = check_bundle(sources)
    result, warnings = CheckResult(sources, checked, checked), []
    if config is not None:
        queries = read_config(os.fspath(config)).get(["prometheus", "queries"]) or ()
        warnings += unknown_metrics(checked.policies, queries)
    if cluster is not None and checked.ok:
        from policysched._simulator import cluster_warnings

        now = cluster.now.timestamp()
        warnings += cluster_warnings(bundle_of(result), objects_of(cluster), now)
    return CheckResult(sources, checked, checked.with_warnings(warnings)) if warnings else result


def bundle_of(policy: Policy | None) -> Bundle:
    from policysched._compiler import compile_checked

    result = check(() if policy is None else policy)
    if not result.ok:
        raise PolicyError(result.diagnostics)
    checked = result._checked
    return compile_checked(checked, result._sources)


def _read(policy: StrPath | Iterable[StrPath] | Mapping[str, str]) -> dict[str, str]:
    if not isinstance(policy, Mapping):
        paths = [policy] if isinstance(policy, str | os.PathLike) else policy
        return read_policies([os.fspath(path) for path in paths])
    for name, text in policy.items():
        if not (isinstance(name, str) and name.lower().endswith(".pol") and isinstance(text, str)):
            raise InputError(f"{name}: a policy given as a dict maps names like a.pol to text")
    return dict(policy)
