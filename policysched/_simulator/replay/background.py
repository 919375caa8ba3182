"""The objects of the cluster's files, as they count when a trace begins."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from policysched._model import Node, Object, Pod, SampleRecord


def at_the_start(objects: Sequence[Object], began: float) -> tuple[list[Pod], list[Object]]:
    """The pods that have not ended, and the objects of other kinds."""
    given = [_no_younger_than(began, each) for each in objects]
    pods = [e for e in given if isinstance(e, Pod) and not (e.finished or e.terminating)]
    return pods, [_as_background(each, began, pods) for each in given if each.kind != "Pod"]


def _as_background(item: Object, began: float, pods: Sequence[Pod]) -> Object:
    """A sample counts as taken at the start, of the pods that ran then, and it holds to the end."""
    if not isinstance(item, SampleRecord):
        return item
    values = {node: (value, began) for node, (value, _) in item.sample.values.items()}
    running = frozenset(pod.uid for pod in pods if pod.node_name)
    return SampleRecord.of(replace(item.sample, values=values, expires=False, includes=running))


def _no_younger_than(moment: float, item: Object) -> Object:
    """The files were written, or read, after the trace."""
    if isinstance(item, Pod):
        times: Iterator[tuple[str, float]] = (
            (name, getattr(item, name)) for name in ("created", "scheduled", "started")
        )
        return replace(item, **{name: min(at, moment) for name, at in times})
    return replace(item, created=min(item.created, moment)) if isinstance(item, Node) else item
