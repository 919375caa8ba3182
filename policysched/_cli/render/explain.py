"""Explanations for people. Their length does not grow with the cluster."""

import json
import math
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby

from policysched._cli.options.values import DEFAULT_NAME
from policysched._cli.render.disruptions import actions
from policysched._cli.render.eviction import disruption_notes, eviction_sections, queue_section
from policysched._cli.render.figures import count, device_names, source_line
from policysched._cli.render.record import account, record_section, where_held
from policysched._cli.render.terminal import WIDTH, columns, echo, heading, prose, some
from policysched._engine import Placement, Reason
from policysched._explain import (
    BY_NAME,
    TOTAL,
    WITHIN,
    Criterion,
    Explanation,
    Filtering,
    Ranking,
    Record,
    samples,
    show_amount,
)
from policysched._language import Type
from policysched._model import Pod
from policysched._output import explain as output

_BAR = 20
_MOST_EVICTIONS = 3  # of one name


def print_text(
    explanations: Iterable[tuple[Explanation, int]],
    evictions: Sequence[list[Record]],
    *,
    live: bool,
) -> None:
    """Each explanation comes with the number of pods that were named too but are left out."""
    if evictions:
        echo(_eviction_sections(evictions))
    for index, (found, others) in enumerate(explanations, bool(evictions)):
        rule = ["-" * WIDTH] if index else []
        if index:
            print()
        echo([rule, *_sections(found, live), _not_shown(others)])


def print_records(evictions: Sequence[list[Record]], named: Sequence[list[Pod]], why: str) -> None:
    """`why` says which right the user lacks for an analysis."""
    shown = [each for pods in named for each in samples(pods)]
    records = map(account, dict.fromkeys(Record.of(pod) for pod, _ in shown))
    note = "This is what the scheduler recorded. An analysis of today's cluster needs more rights"
    others = _not_shown(sum(others for _, others in shown))
    echo([*_eviction_sections(evictions), *records, others, prose(f"{note} ({why}).", "")])


def print_json(pods: Iterable[output.PodOutput], records: Iterable[Iterable[Record]]) -> None:
    """Every pod lists every node, so each is printed once it is ready, on a line of its own."""
    print('{"pods": [', end="")
    for index, pod in enumerate(pods):
        print("," * bool(index), json.dumps(pod.to_dict()), sep="\n", end="")
    distinct = dict.fromkeys(chain.from_iterable(records))
    listed = [output.Record.of(each).to_dict() for each in distinct]
    more = f', "records": {json.dumps(listed)}' * bool(listed)
    print(f"\n]{more}}}")


def _eviction_sections(evictions: Sequence[list[Record]]) -> list[list[str]]:
    shown = dict.fromkeys(each for of_name in evictions for each in of_name[-_MOST_EVICTIONS:])
    earlier = len(set(chain.from_iterable(evictions))) - len(shown)
    return [*map(record_section, shown), _not_shown(earlier, "earlier eviction", "name a pod")]


def _not_shown(others: int, what: str = "more pod", remedy: str = "name one") -> list[str]:
    more = f"{count(others, what)} not shown: {remedy}, or use --format json."
    return prose(more, "") if others else []


def _sections(found: Explanation, live: bool) -> Iterator[list[str]]:
    if (record := Record.of(found.pod)).is_telling:
        yield account(record)
    yield [*_headline(found), *(line for note in _notes(found, live) for line in prose(note))]
    yield queue_section(found)
    filtering = found.obstacle.filtering if found.obstacle else found.filtering
    if filtering.node_count:
        yield _filter_table(filtering)
    if filtering.refusals:
        yield [
            *heading("Refused on any node"),
            *(line for each in filtering.refusals for line in prose(f"{each.rule}: {each.detail}")),
        ]
    if filtering.misses:
        yield [*heading("Nearest misses"), *_misses(filtering)]
    if found.node and found.ranking and len(found.ranking.nodes) > 1:
        yield _ranking_table(found.ranking)
    if found.reason in (Reason.UNSCHEDULABLE, Reason.REFUSED_BY_POLICY) and not found.pod.problem:
        remedies = [line for remedy in _remedies(found) for line in prose(remedy)]
        yield [*heading("What would let it in"), *remedies] if filtering.node_count else []
    if found.eviction:
        yield from eviction_sections(found.eviction)


def _headline(found: Explanation) -> list[str]:
    pod = found.pod
    pool = "" if found.pool is None else f", in pool {found.pool}"
    verdict = f"go to {found.node}{pool}" if found.node else f"wait ({found.reason})"
    if pod.finished or pod.terminating:
        state = "has finished" if pod.finished else "is being deleted"
        text = f"{pod.full_name} {state}. If it were waiting, it would {verdict}"
    elif pod.node_name:
        verdict = "go there again" if found.node == pod.node_name else verdict
        text = f"{pod.full_name} is on {pod.node_name}. If it were waiting, it would {verdict}"
    elif found.node:
        text = f"{pod.full_name} would {verdict}"
    else:
        text = f"{pod.full_name} waits ({found.reason})"
    return heading(text, "green" if found.node else "yellow")


def _notes(found: Explanation, live: bool) -> Iterator[str]:
    gang, stop, filtering = found.gang, found.obstacle, found.filtering
    # A limit may stop a gang as a whole and none of its members, which only the message tells.
    is_refused_in_queue = found.queue is not None and found.reason == Reason.REFUSED_BY_POLICY
    if found.node:
        yield _why_that_node(found)
        if found.devices:
            yield f"It would get {device_names(found.devices)}."
    elif stop and gang.name and not is_refused_in_queue:
        placed = f"After placing {stop.placed:,}, no" if stop.placed else "No"
        yield (
            f"Gang {gang.name} has {count(gang.size, 'member')} and needs {gang.min_available:,}. "
            f"{placed} node takes {stop.member.name}. {stop.shortage}"
        ).rstrip()
    elif (
        found.reason not in (Reason.UNSCHEDULABLE, Reason.ERROR)
        and filtering.refusals
        and not found.pod.gated
    ):
        yield "No other node would help."
    elif found.reason == Reason.UNSCHEDULABLE and filtering.node_count and not found.together:
        yield f"0 of {count(filtering.node_count, 'node')} pass every filter."
    elif message := found.message:
        yield f"{message[0].upper()}{message[1:].rstrip('.')}."
    if found.discrepancy:
        yield found.discrepancy
    if live and (place := found.place):
        own = f", and {place.in_queue:,} of {place.of_queue:,} in its queue" * bool(found.queue)
        yield f"Its place in line is {place.overall:,} of {place.of_all:,}{own}."
    if found.hold:
        holder = "Its gang" if found.hold.holder.is_gang else "It"
        yield f"{holder} holds room {where_held(found.hold)}"
    if hold := found.kept_out_by:
        holder = f"{hold.holder.kind} {hold.holder.name}"
        yield f"It is kept off room that {holder} holds {where_held(hold)}"
    if rule := found.protected_by:
        yield f"It is protected from eviction by {rule.name} ({source_line(rule.span)})."
    yield from disruption_notes(found)
    if found.together:
        yield f"Gang {gang.name} starts together on {_where(found.together)}."
    if live and (name := found.pod.spec.scheduler_name) != DEFAULT_NAME:
        yield f"Its schedulerName is {name}: these rules apply only if we run under that name."


def _why_that_node(found: Explanation) -> str:
    filtering, ranking = found.filtering, found.ranking
    assert ranking is not None
    passing = int(filtering.feasible.sum())
    total = count(filtering.node_count, "node")
    lead = f"{passing:,} of {total} pass{'es' * (passing == 1)} every filter."
    if passing == 1:
        return lead
    if found.nominated:
        return f"{lead} It is nominated to {found.node}, so that node comes first."
    if ranking.decided_by is None:
        return f"{lead} A better one would leave no room for the rest of its gang."
    grounds = {BY_NAME: "only by name, in a tie", TOTAL: "on the total score"}
    how = grounds.get(ranking.decided_by, f"on {ranking.decided_by}")
    return f"{lead} {found.node} beats {ranking.nodes[1]} {how}."


def _filter_table(filtering: Filtering) -> list[str]:
    total = filtering.node_count
    block = "█" if sys.stdout.encoding.lower().startswith("utf") else "#"

    def row(name: str, place: str, passes: int, left: int) -> list[str]:
        return [name, place, f"{passes:,}", f"{left:,}", block * math.ceil(_BAR * left / total)]

    rows = [["FILTER", "WHERE", "PASSES", "LEFT", ""]]
    for builtin, group in groupby(filtering.steps, lambda step: step.builtin):
        steps = list(group)
        shown = [step for step in steps if not builtin or step.rejects.any()]
        for step in shown:
            name = f"{WITHIN} {filtering.domain}" if step.rule == WITHIN else step.rule
            place = "built in" if builtin else source_line(step.span)
            rows.append(row(name, place, step.passes, step.left))
        if len(shown) < len(steps):
            name = "kubernetes/* (the rest)" if shown else "kubernetes/*"
            rows.append(row(name, "built in", max(each.passes for each in steps), steps[-1].left))
    return columns(rows, range(2, 4))


def _misses(filtering: Filtering) -> Iterator[str]:
    width = max(len(miss.node) for miss in filtering.misses) + 1
    for miss in filtering.misses:
        for index, cause in enumerate(miss.causes):
            lead = "" if index else f"{miss.node}:"
            yield from prose(f"{cause.detail}  [{cause.rule}]", f"  {lead:{width}} ")


def _remedies(found: Explanation) -> Iterator[str]:
    for rule, opened in found.if_dropped.items():
        gain = "it would fit" if opened is None else f"{count(opened, 'node')} would take it"
        yield f"Without {rule}, {gain}."
    if not found.if_dropped:
        untried = " (kubernetes/resources was not tried)" if found.obstacle else ""
        yield f"Dropping any one rule would not{untried}."
    if found.victims:
        yield f"Preemption would: {actions(found.victims)} makes room on {_where(found.nominees)}."
    elif found.nominees:
        yield f"Pods that are already leaving will make room on {_where(found.nominees)}."
    elif not found.pod.spec.may_preempt:
        yield "It may not preempt: its preemptionPolicy is Never."
    elif not found.may_preempt:
        yield "It may not preempt: its PodGroup's preemptionPolicy is Never."
    else:
        yield f"Preemption would not, at priority {found.pod.priority}."


def _ranking_table(ranking: Ranking) -> list[str]:
    rows = [["RANKING", "WHERE", *ranking.nodes, ""]]
    for each in ranking.criteria:
        if each.kind == "part" and len(set(each.points)) == 1:
            continue
        cells = [_cell(each, at) for at in range(len(ranking.nodes))]
        mark = "<- decides" if each.rule == ranking.decided_by else ""
        rows.append([_label(each), source_line(each.span), *cells, mark])
    if not any(row[1] for row in rows[1:]):
        rows = [[row[0], *row[2:]] for row in rows]
    last = len(rows[0]) - 1
    return columns(rows, range(last - len(ranking.nodes), last))


def _label(criterion: Criterion) -> str:
    weight = f" x{criterion.weight:g}" if criterion.weight != 1 else ""
    if criterion.kind == "part":
        return f"  {criterion.rule.removeprefix('scores.')}{weight}"
    return f"{criterion.kind} {criterion.rule}{weight}" if criterion.span else criterion.rule


def _cell(criterion: Criterion, at: int) -> str:
    points, value = criterion.points[at], criterion.values and criterion.values[at]
    if criterion.kind == "prefer":
        return str(value)
    if points is None:
        return "-"
    earned = show_amount(points, Type.NUMBER, 2)
    return f"({value}) {earned}" if criterion.kind == "score" and value else earned


def _where(placements: list[Placement]) -> str:
    tally = Counter(each.node for each in placements)
    return some([f"{node} ({pods})" if pods > 1 else node for node, pods in tally.items()])
