"""Fair shares, in exact fractions."""

from collections import defaultdict
from fractions import Fraction

from tests.support.teams.model import RESOURCES, layout_of

_MISSED_FOR = 300


def fair_shares(site):
    """By queue, and then by resource."""
    outside = site.charge(layout_of(each for each in site.bound() if not each.queue))
    missed = [each for each in site.missed if site.now < each.gone_at + _MISSED_FOR]
    pods = [*site.running(), *site.waiting(), *missed]
    shares, capacity = defaultdict(dict), site.capacity() - outside
    for key in (*RESOURCES, *(f"gpu in {pool}" for pool in site.pools)):
        demands = {name: _demand(site, name, key, pods) for name in site.queues}
        amounts = {None: Fraction(capacity[key])}
        for parent in [None, *sorted(site.queues, key=site.height, reverse=True)]:
            amounts |= _divide(site, parent, key, amounts[parent], demands)
        for name in site.queues:
            shares[name][key] = amounts[name]
    return shares


def _demand(site, queue, key, pods):
    resource, _, pool = key.partition(" in ")
    own = (each for each in pods if each.queue == queue)
    wanted = sum(each.size[resource] for each in own if not pool or _reaches(site, each, pool))
    wanted += sum(_demand(site, each, key, pods) for each in site.children(queue))
    limit = site.queues[queue].limit
    return min(wanted, limit.get(key, wanted), limit.get(resource, wanted))


def _reaches(site, pod, pool):
    nodes = (name for name, node in site.nodes.items() if node.model == pool and node.size["gpu"])
    return any(site.may_use(pod, name) for name in nodes)


def _divide(site, parent, key, amount, demands):
    specs = {name: site.queues[name] for name in site.children(parent)}
    given = dict.fromkeys(specs, Fraction(0))

    def pour(weights, most):
        """In rounds, each of which divides again what the last left over."""
        while (left := amount - sum(given.values())) and (
            hungry := {name: each for name, each in weights.items() if given[name] < most[name]}
        ):
            for name, weight in hungry.items():
                given[name] = min(given[name] + left * weight / sum(hungry.values()), most[name])

    guarantees = {name: site.guaranteed(name, key) for name in specs}
    pour(guarantees, {name: min(guarantees[name], demands[name]) for name in specs})
    turns = {name: (-each.priority, each.weight == 0) for name, each in specs.items()}
    for turn in sorted(set(turns.values())):
        pour({name: specs[name].weight or 1 for name in specs if turns[name] == turn}, demands)
    return given
