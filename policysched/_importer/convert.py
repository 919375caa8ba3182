"""From files to one policy file."""

import textwrap
from dataclasses import dataclass

from policysched._escaping import inert
from policysched._files import InputError, Source, read_objects
from policysched._importer.output import Output
from policysched._importer.profiles import KIND, add_profiles
from policysched._importer.queues.inputs import TEXT_KEYS
from policysched._importer.queues.projects import add_queues
from policysched._importer.settings import Loss
from policysched._language import WIDTH, check_bundle, format_policy


@dataclass(frozen=True, slots=True)
class Imported:
    text: str  # formatted, and valid
    losses: tuple[Loss, ...]
    cautions: tuple[str, ...]


def import_configuration(*sources: Source) -> Imported:
    documents = [each for source in sources for each in read_objects(source, TEXT_KEYS)]
    names, output = ", ".join(source.name for source in sources), Output()
    add_profiles(documents, output)
    add_queues(documents, output)
    if not output.statements:
        raise InputError(
            f"{names}: found no {KIND}, by itself or in a ConfigMap, and no Kueue ClusterQueue, "
            "Queue of Volcano or KAI, or ElasticQuota to import"
            + "".join(f"; {loss.message}" for loss in output.losses[:1])
        )
    lines = [line for remark in output.remarks for line in _comment(remark)]
    if output.losses:
        lines += ["#", "# Not carried over, or not exactly:"]
        lines += [line for loss in output.losses for line in _comment(f"- {loss.message}")]
    if output.cautions:
        lines += ["#", "# To check, since the input does not show it:"]
        lines += [line for caution in output.cautions for line in _comment(f"- {caution}")]
    text = "\n".join([*lines, "version 1", "", "\n\n".join(output.statements)])
    for diagnostic in check_bundle({names: text}).diagnostics:
        if diagnostic.severity == "error":
            raise InputError(f"{names}: cannot write it as a policy: {diagnostic.message}")
    return Imported(format_policy(names, text), tuple(output.losses), tuple(output.cautions))


def _comment(text: str) -> list[str]:
    """An item of a list, or a command, hangs from its first line."""
    return textwrap.wrap(
        inert(text),
        WIDTH,
        initial_indent="# ",
        subsequent_indent="#   " if text.startswith(("- ", "policysched run")) else "# ",
        break_long_words=False,
        break_on_hyphens=False,
    )
