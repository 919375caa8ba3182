"""An exhaustive search for the victims that would start a waiting job."""

from tests.support.teams.model import without


def smallest_victim_sets(site, placed, running, prey, held):
    """Every set of the prey that makes room for this layout, and of which no part would."""
    enough, tried = [], set()

    def extend(gone):
        if gone in tried:
            return
        tried.add(gone)
        helps = _first_need(site, placed, without(running, gone), held)
        if helps is None:
            enough.append(gone)
            return
        for pod in prey:
            if pod not in gone and helps(pod):
                more = _with_broken_gang(site, gone | {pod}, pod.gang)
                if all(each in prey for each in more):
                    extend(more)

    extend(frozenset())
    return [each for each in enough if not any(other < each for other in enough)]


def _first_need(site, placed, others, held):
    """A test of the pods of which one more must go, or None if the job has room."""

    def holds(pod, key, queue=None):
        return site.charge({pod: pod.node}, queue)[key] > 0

    for node, key in site.overfull_nodes(placed, others, held):
        return lambda pod: pod.node == node and holds(pod, key)
    for queue, key in site.passed_limits(placed, others | held.in_queues):
        return lambda pod: holds(pod, key, queue)
    for key in site.taken_keeps(placed, others | held.in_queues):
        return lambda pod: holds(pod, key)
    return None


def _with_broken_gang(site, gone, gang):
    members = site.running_members(gang) if gang else []
    left = [each for each in members if each not in gone]
    return gone.union(left) if left and len(left) < left[0].minimum else gone
