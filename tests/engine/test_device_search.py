"""On small random scenes, the engine does what an exhaustive search says can be done."""

from collections import Counter
from itertools import product

import pytest

from tests.support.dra.reference import Reference, allocation_of, claims_of
from tests.support.dra.scenes import Scene, features_of
from tests.support.objects import gang
from tests.support.storm.batches import check_caps, check_floors, firsts, run_batch
from tests.support.world import World, decode

BATCH = 60


class Game:
    def __init__(self, seed):
        self.scene = Scene(seed)
        self.world = World(*self.scene.objects)
        self.reference = Reference(self.scene.objects)
        self.running = []

    def new_pod(self, name, **fields):
        pod, claims = self.scene.claimant(name, **fields)
        self.world.add(*claims)
        self.reference.claims |= {each["metadata"]["name"]: each for each in claims}
        if self.running and self.scene.chance(0.12):
            pod["spec"]["resourceClaims"][0] = self.scene.choice(self.running)["spec"][
                "resourceClaims"
            ][0]
        return pod

    def held(self, without=()):
        claims = self.world.engine.cluster.devices.claims
        staying = [each for each in self.running if name_of(each) not in without]
        names = {name for each in staying for name in claims_of(each)}
        return {name: allocation_of(claims[f"default/{name}"].given) for name in names}

    def offer(self, *pods):
        """Whether they start. If they do, what they were given is checked."""
        before = self.held()
        self.world.add(*pods).run()
        return self.have_started(pods, before)

    def have_started(self, pods, before):
        nodes = self.world.nodes_of(*map(name_of, pods))
        if not any(nodes):
            return False
        assert all(nodes)
        self.running += pods
        held = self.held()
        assert self.reference.go_together(held.values())
        assert before.items() <= held.items()
        for pod, node in zip(pods, nodes, strict=True):
            assert next(self.reference.fit(claims_of(pod), node, held))
            for claim in set(claims_of(pod)) - before.keys():
                assert held[claim] in self.reference.allocations(claim, node)
        return True

    def fill(self, count, priorities=(0,)):
        for index in range(count):
            priority = self.scene.choice(priorities)
            pod = self.new_pod(f"p{index}", is_modest=True, priority=priority, **NEVER_PREEMPTS)
            if not self.offer(pod):
                self.world.delete(name_of(pod))

    def new_gang(self, size, **fields):
        labels = gang("g", size) if size > 1 else None
        return [
            self.new_pod(f"m{index}", is_modest=size > 1, labels=labels, **fields)
            for index in range(size)
        ]


NEVER_PREEMPTS = {"preemptionPolicy": "Never"}


def name_of(pod):
    return pod["metadata"]["name"]


def single_pods(seed):
    game, seen = Game(seed), Counter()
    for index in range(8):
        pod = game.new_pod(f"p{index}")
        expected = game.reference.nodes_for(pod, game.held())
        what_if = game.world.engine.what_if()
        asked = decode(pod | {"metadata": pod["metadata"] | {"uid": "asked"}})
        feasible = what_if.feasible(what_if.pending(asked))
        assert {what_if.nodes.names[row] for row in feasible.nonzero()[0]} == expected, index
        assert game.offer(pod) == bool(expected)
        claims = [game.reference.claims[each] for each in claims_of(pod)]
        seen.update(f"{each} {'fits' if expected else 'waits'}" for each in features_of(claims))
        if not expected:
            game.world.delete(name_of(pod))
    for use in (use for each in game.held().values() for use in each):
        device = game.reference.devices[use.device]
        seen["share"] += use.consumed is not None
        seen["partition"] += "consumesCounters" in device.wire
        seen["network device"] += "nodeName" not in device.reach
        seen["tainted device"] += bool(device.taints)
    return seen


def a_gang(seed):
    game = Game(seed)
    game.fill(game.scene.randint(0, 2))
    members, held = game.new_gang(game.scene.randint(2, 5)), game.held()
    if seed % 4:  # as many as just fit, which leaves the least choice
        fitting = []
        for each in members:
            fitting += [each] * game.reference.can_place([*fitting, each], held)
        members = fitting if len(fitting) > 1 else members
    for each in members:
        each["metadata"]["labels"] = gang("g", len(members))
    expected = game.reference.can_place(members, held)
    assert game.offer(*members) == expected, game.world.waits
    if not expected:
        claims = game.world.engine.cluster.devices.claims.values()
        assert {each.name for each in claims if each.given} == held.keys()
        return Counter(["waits"])
    is_easy = all(first_fit(game.reference, each, held) for each in (members, members[::-1]))
    return Counter(["starts", *["first fit fails"] * (not is_easy)])


def first_fit(reference, pods, held):
    for pod in pods:
        ways = (each for n in reference.nodes for each in reference.fit(claims_of(pod), n, held))
        if (held := next(ways, None)) is None:
            return False
    return True


def why_nobody_is_evicted(game, members, lower):
    reference, world = game.reference, game.world
    if not reference.can_place(members, game.held(lower)):
        return "hopeless"
    if any(claim in game.held() for each in members for claim in claims_of(each)):
        return "excused: its own claim would have to move"
    # As in kube-scheduler, a pod looks for victims on one node.
    for nodes in product(reference.nodes, repeat=len(members)):
        gone, ways = set(), [game.held()]
        for member, node in zip(members, nodes, strict=True):
            gone |= {each for each in lower if world.node_of(each) == node}
            freed = game.held().keys() - game.held(gone).keys()
            ways = [{k: v for k, v in each.items() if k not in freed} for each in ways]
            ways = [more for each in ways for more in reference.fit(claims_of(member), node, each)]
        assert not ways, world.waits
    return "excused: it needs victims on other nodes"


def a_preemptor(seed):
    game = Game(seed)
    game.fill(10, priorities=(0, 1, 2, 9))
    world, reference = game.world, game.reference
    members = game.new_gang(game.scene.choice([1, 1, 2]), priority=5)
    lower = {name_of(each) for each in game.running if each["spec"]["priority"] < 5}
    has_room = reference.can_place(members, game.held())
    assert game.offer(*members) == has_room
    victims = set(world.evicted)
    assert victims <= (set() if has_room else lower)
    if has_room:
        return Counter(["has room"])
    if not victims:
        return Counter([why_nobody_is_evicted(game, members, lower)])
    assert reference.can_place(members, game.held(victims)), "evicted in vain"
    world.delete(*victims).run()
    before, everything = game.held(victims), [game.held(victims - {each}) for each in victims]
    game.running = [each for each in game.running if name_of(each) not in victims]
    world.release_claims().run()
    assert game.have_started(members, before), world.waits
    assert len(world.evicted) == len(victims)
    # Fewer might do on another node, but with victims of higher priority.
    reference.nodes = {
        name: reference.nodes[name] for name in world.nodes_of(*map(name_of, members))
    }
    assert not any(reference.can_place(members, held) for held in everything), "a needless victim"
    return Counter(["preempts", *["several victims"] * (len(victims) > 1)])


@pytest.mark.parametrize("first", firsts(BATCH))
def test_a_pod_fits_on_just_the_nodes_that_have_an_allocation(first):
    asked = ("All", "firstAvailable", "matchAttribute", "distinctAttribute", "adminAccess")
    asked += ("selectors", "tolerations", "capacity", "several claims")
    floors = {f"{each} {outcome}": 5 for each in asked for outcome in ("fits", "waits")}
    floors |= dict.fromkeys(("share", "partition", "network device", "tainted device"), 10)
    check_floors(run_batch(single_pods, first, BATCH), floors)


@pytest.mark.parametrize("first", firsts(BATCH))
def test_a_gang_starts_whenever_a_placement_exists(first):
    floors = {"starts": 10, "waits": 10, "first fit fails": 2}
    check_floors(run_batch(a_gang, first, BATCH), floors)


@pytest.mark.parametrize("first", firsts(BATCH))
def test_victims_are_enough_and_none_is_needless(first):
    floors = {"preempts": 8, "several victims": 1, "hopeless": 20}
    excuses = {"its own claim would have to move": 0.15, "it needs victims on other nodes": 0.15}
    counts = run_batch(a_preemptor, first, BATCH)
    check_floors(counts, floors)
    check_caps(counts, {"hopeless": excuses})
