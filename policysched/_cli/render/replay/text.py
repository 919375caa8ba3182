"""A replay as text."""

from collections.abc import Collection, Iterator, Sequence

from policysched._api import ReplayResult
from policysched._cli.render.figures import count
from policysched._cli.render.replay import findings, tables
from policysched._cli.render.terminal import prose, table

_MOST_WAITS, _MOST_GROUPS = 3, 15


def as_text(result: ReplayResult) -> str:
    """It ends with the jobs that could never start, so that they stay on the screen."""
    return "\n\n".join(_sections(result))


def _sections(result: ReplayResult) -> Iterator[str]:
    is_pair = len(result.runs) > 1
    under = {run: f" under {run.policy}" * is_pair for run in result.runs}
    for run in result.runs:
        if is_pair:
            yield "\n".join(prose(f"Under {run.policy}", ""))
        yield from filter(None, map(_table, tables.breakdowns(run._summary)))
        yield from _causes("Longest waits", tables.longest_waits(run._summary, _MOST_WAITS))
    overall = tables.overall(result)
    yield table(["MEASURE", *overall.header[1:]], overall.rows, numbers_from=1)
    if is_pair:
        yield "\n".join(prose(tables.verdict(result), ""))
        yield from filter(None, map(_table, tables.shifts(result)))
    for found, notes, variants in findings.sections(result):
        # The names that were varied keep their case, since they are the user's.
        names = variants[0].values if variants else ()
        yield from filter(None, [_table(found, names)])
        yield from filter(None, ["\n".join(line for each in notes for line in prose(each, ""))])
    for run in result.runs:
        title = f"{count(len(run._summary.unfinished), 'job')} could never finish{under[run]}"
        yield from _causes(title, tables.never_finished(run._summary))


def _table(found: tables.Table, verbatim: Collection[str] = ()) -> str:
    header = [each if each in verbatim else each.upper() for each in found.header]
    return table(header, found.rows, numbers_from=1)


def _causes(title: str, causes: Sequence[tables.Cause]) -> Iterator[str]:
    lines = prose(title, "")
    for who, what, message in causes[:_MOST_GROUPS]:
        lines += [*prose(f"{who} {what}"), *prose(message, "      ")]
    if rest := causes[_MOST_GROUPS:]:
        lines.append(f"  and {count(len(rest), 'more cause')}, listed by --format json")
    if causes:
        yield "\n".join(lines)
