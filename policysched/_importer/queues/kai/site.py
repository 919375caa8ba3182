"""A whole site of KAI's: its tree of queues, and the policies that go with it."""

from fractions import Fraction

from policysched._importer.output import Output, with_lets
from policysched._importer.queues.amounts import settle
from policysched._importer.queues.declarations import (
    GPU,
    Amounts,
    Declaration,
    ancestors,
    children_of,
    leaves,
    tree_text,
)
from policysched._importer.queues.inputs import KAI_QUEUE, Inputs
from policysched._importer.queues.kai.jobs import MANAGED, add_jobs
from policysched._importer.queues.kai.min_runtimes import min_runtime_rules
from policysched._importer.queues.rules import ONLY_RECLAIM, PREEMPTOR_LETS, UNREAD_KINDS
from policysched._importer.settings import Setting

_UNITS = {GPU: Fraction(1), "cpu": Fraction(1, 1000), "memory": Fraction(10**6)}
_UNLIMITED = -1
_ALL = Fraction(10**6)  # a guarantee covers no job that it does not name, so it needs a number
_USUAL_PRIORITY = 100


def add_kai(inputs: Inputs, output: Output) -> list[Declaration]:
    objects = inputs[KAI_QUEUE]
    parents = {name: root["spec"]["parentQueue"] for name, root in objects.items()}
    paths = {}  # from each queue up
    for name, root in objects.items():
        path = [name, *ancestors(name, parents)]
        if path[-1] in objects:
            paths[name] = path
        else:
            root["spec"].drop(f"{path[-1]} is not in the input, and KAI ignores what is beneath it")
    if not (queues := {name: _declaration(name, objects[name]) for name in paths}):
        return []
    for siblings in children_of(queues.values()).values():
        _compare(siblings)
    for name in leaves(queues.values()):
        above = [e for q in map(queues.__getitem__, paths[name]) for e in (q.guarantee, q.limit)]
        queues[name].guarantee.setdefault(GPU, min(each.get(GPU, _ALL) for each in above))
        if not any("cpu" in each for each in above):  # or its jobs with no GPU would all borrow
            queues[name].guarantee["cpu"] = _ALL
    settle(queues.values())

    output.remarks.append("Imported from KAI.")
    output.cautions += [
        "a priority that KAI takes from a label or from the kind of job orders jobs and makes them "
        "preemptible or not, but only a PriorityClass lets a job displace others of its queue",
        "the queue and the priority of a KAI PodGroup are not read, so its pods need the labels",
        "a pod that asks for a fraction of a GPU by annotation is refused",
        UNREAD_KINDS,
    ]
    output.statements += tree_text(queues.values())
    output.add_once("reclaim fairShare")
    add_jobs(inputs, output)
    rules = [
        "protect not-preemptible: not kai_preemptible",
        "protect only-lower: same_queue and kai_priority >= preemptor.priority"
        " and not preemptor.moving",
        f"{ONLY_RECLAIM} and not preemptor.moving",
        "movable consolidation: kai_preemptible",
        *min_runtime_rules({name: paths[name] for name in leaves(queues.values())}, objects),
    ]
    output.add_policy("kai-eviction", MANAGED, with_lets(PREEMPTOR_LETS, rules))
    return list(queues.values())


def _declaration(name: str, root: Setting) -> Declaration:
    spec = root["spec"]
    spec["displayName"].ignore()
    return Declaration(
        name,
        root,
        guarantee=_amounts(spec["resources"], "quota"),
        limit=_amounts(spec["resources"], "limit"),
        parent=spec["parentQueue"].name("") or None,
        priority=spec["priority"].priority(_USUAL_PRIORITY),
        weight=_weight(root, GPU),
    )


def _amounts(resources: Setting, key: str) -> Amounts:
    """To KAI an amount that is not set is 0, even a limit."""
    settings = {name: resources[name][key] for name in _UNITS}
    amounts = {
        name: each.quantity() * _UNITS[name] if each else Fraction(0)
        for name, each in settings.items()
        if each.value != _UNLIMITED
    }
    if amounts.get(GPU, 0) % 1:
        amounts[GPU] -= amounts[GPU] % 1
        settings[GPU].warn("it is rounded down to whole GPUs")
    return amounts


def _weight(root: Setting, resource: str) -> Fraction:
    weight = root["spec"]["resources"][resource]["overQuotaWeight"]
    return weight.quantity() if weight else Fraction(0)


def _compare(siblings: list[Declaration]) -> None:
    """A priority or a weight means something only beside those of siblings."""
    is_one_priority = len({each.priority for each in siblings}) == 1
    totals = {name: sum(_weight(each.origin, name) for each in siblings) for name in _UNITS}
    for queue in siblings:
        resources = queue.origin["spec"]["resources"]
        queue.priority = 0 if is_one_priority else queue.priority
        for name, total in totals.items():
            if _weight(queue.origin, name) * totals[GPU] != queue.weight * total:
                resources[name]["overQuotaWeight"].warn("the weight of GPUs serves for this too")
