import random
from collections import Counter
from itertools import combinations, groupby

import pytest

from policysched._engine.planning.search import budget
from policysched._engine.planning.search.backtracking import Search
from policysched._manifests import trimmed
from tests.cli.test_explain import Workbench
from tests.support.objects import gang, node, pod
from tests.support.world import World

CLOSE = 'gang within "rack", "zone", "*"'
INDEX = "batch.kubernetes.io/job-completion-index"


def racks(cpu="1", **sizes):
    """A rack named `a1` is in zone `a`. Nodes are named so that the racks alternate."""
    return [
        node(
            f"n{i}-{rack}", cpu, labels={"rack": rack, "zone": rack[0], "block": f"{rack}{i // 2}"}
        )
        for rack, size in sizes.items()
        for i in range(size)
    ]


def team(size, minimum=None, cpu="1", **spec):
    labels = gang("g", minimum or size)
    return [pod(f"g{i}", cpu, labels=labels | {INDEX: str(i)}, **spec) for i in range(size)]


def run(*manifests, rules=CLOSE):
    return World(*manifests, policy=f"policy t {{ {rules} }}").run()


def by_rank(world, size):
    return world.nodes_of(*(f"g{i}" for i in range(size)))


def spanned(world):
    return Counter(n[-2:] for name in world.pods if name[0] == "g" and (n := world.node_of(name)))


def are_together(values):
    return len(list(groupby(values))) == len(set(values))


def are_neighbours(nodes):
    return all(map(are_together, (nodes, [e[-2:] for e in nodes], [e[-2] for e in nodes])))


@pytest.mark.parametrize("seed", range(30))
def test_the_span_is_the_best_of_all_sets_of_racks_and_ranks_are_neighbours(seed):
    dice = random.Random(seed)
    sizes = {f"{z}{r}": dice.randint(1, 4) for z in "abc" for r in range(dice.randint(1, 4))}
    each = dice.randint(1, 2)
    size = dice.randint(each * max(sizes.values()) + 1, each * sum(sizes.values()))
    members = team(size)
    dice.shuffle(members)
    world = run(*racks(str(each), **sizes), *members)

    def cost(chosen):
        return len({rack[0] for rack in chosen}), len(chosen), sum(map(sizes.get, chosen))

    sets = (chosen for count in range(len(sizes)) for chosen in combinations(sizes, count + 1))
    assert cost(spanned(world)) == min(c for c in map(cost, sets) if c[2] * each >= size)
    assert are_neighbours(by_rank(world, size))


def packs(members, rooms):
    if not members or sum(members) > sum(rooms):
        return not members
    places = {room: i for i, room in enumerate(rooms) if room >= members[0]}
    rests = ([*rooms[:i], room - members[0], *rooms[i + 1 :]] for room, i in places.items())
    return any(packs(members[1:], rest) for rest in rests)


@pytest.mark.parametrize("seed", range(30))
def test_unequal_members_beside_running_ones_span_the_fewest_domains_of_three_labels(seed):
    dice = random.Random(seed)
    sizes = {f"{z}{r}": dice.randint(1, 3) for z in "ab" for r in range(3)}
    rooms = {each["metadata"]["name"]: dice.choice([4, 4, 2]) for each in racks(**sizes)}
    labels = {each["metadata"]["name"]: each["metadata"]["labels"] for each in racks(**sizes)}
    nodes = [node(name, str(room), labels=labels[name]) for name, room in rooms.items()]
    running = dice.sample(sorted(rooms), seed % 3)
    rooms |= {name: rooms[name] - 2 for name in running}
    cpus = [4] * min([*rooms.values()].count(4), dice.randint(1, 3)) + [1] * dice.randint(2, 5)
    marks = gang("g", len(running) + len(cpus))
    members = [pod(f"g{i}", str(cpu), labels=marks) for i, cpu in enumerate(cpus)]
    members += [pod(f"g-{name}", "2", labels=marks, node=name) for name in running]
    world = run(*nodes, *members, rules='gang within "block", "rack", "zone", "*"')

    def cost(names):
        return [len({labels[each][key] for each in names}) for key in ("zone", "rack", "block")]

    blocks = sorted({each["block"] for each in labels.values()})
    sets = (chosen for count in range(len(blocks)) for chosen in combinations(blocks, count + 1))
    spans = sorted(([e for e in rooms if labels[e]["block"] in each] for each in sets), key=cost)
    best = next(e for e in spans if {*running} <= {*e} and packs(cpus, [rooms[n] for n in e]))
    assert cost(world.nodes_of(*world.pods)) == cost(best)


def test_members_that_want_different_resources_share_their_racks():
    nodes = [
        node(f"n{i}-{rack}", "4", "4Gi", labels={"rack": rack, "zone": "a"})
        for rack, size in {"a1": 1, "a2": 1, "a3": 2, "a4": 2}.items()
        for i in range(size)
    ]
    sizes = [("3", "1Gi"), ("1", "3Gi")] * 4
    members = [pod(f"g{i}", *size, labels=gang("g", 8)) for i, size in enumerate(sizes)]
    assert spanned(run(*nodes, *members)) == {"a3": 4, "a4": 4}


def test_a_large_gang_that_packs_badly_is_not_scattered_after_its_tightest_spans_fail():
    nodes = [
        node(f"n{i}-{rack:02}", "8", labels={"rack": f"r{rack}", "zone": "a"})
        for rack in range(40)
        for i in range(4)
    ]
    members = [pod(f"g{i}", "54"[i >= 40], labels=gang("g", 80)) for i in range(80)]
    used = spanned(run(*nodes, *members))
    assert used.total() == 80
    assert len(used) <= 20  # 15 would do, and the whole zone has 40


@pytest.mark.parametrize(
    ("prefer", "expected"),
    [
        ("false", {"a2", "a3"}),
        ('node.labels["rack"] == "a4"', {"a2", "a4"}),
        ('node.labels["rack"] == "a1"', {"a2", "a3"}),
        ('node.labels["zone"] == "b"', {"b1", "b2", "b3"}),
    ],
)
def test_prefer_picks_the_zone_and_then_among_equally_few_racks(prefer, expected):
    nodes = racks(a1=1, a2=3, a3=3, a4=4, b1=2, b2=2, b3=2)
    assert set(spanned(run(*nodes, *team(6), rules=f"{CLOSE} prefer {prefer}"))) == expected


def test_spare_members_and_replacements_join_their_siblings():
    world = run(*racks(a1=1, a2=1, a3=1, a4=4, a5=4), *team(7, minimum=5))
    assert set(spanned(world)) == {"a4", "a5"}
    world.delete("g0", "g1", "g2").run().add(*team(3, minimum=5)).run()
    assert (set(spanned(world)), spanned(world).total()) == ({"a4", "a5"}, 7)


def test_spare_members_that_outgrow_their_rack_open_the_fewest_others():
    assert spanned(run(*racks(a1=1, a2=1, a3=1, a4=3, a5=4), *team(7, 2))) == {"a4": 3, "a5": 4}


@pytest.mark.parametrize(("cpu", "expected"), [("100m", 2), ("2", 3)])
def test_a_member_of_another_size_opens_a_rack_only_if_it_must(cpu, expected):
    boss = pod("g-boss", cpu, labels=gang("g", 7))
    world = run(*racks("2500m", a1=1, a2=1, a3=1, a4=3, a5=3), boss, *team(6, 7, cpu="2"))
    assert (len(spanned(world)), spanned(world).total()) == (expected, 7)


def test_a_member_that_needs_another_rack_does_not_scatter_the_rest():
    boss = pod("g-boss", "1", labels=gang("g", 7), nodeSelector={"rack": "a1"})
    world = run(*racks(a1=1, a2=1, a3=1, a4=3, a5=3), boss, *team(6, 7))
    assert spanned(world) == {"a1": 1, "a4": 3, "a5": 3}


def test_nodes_with_no_rack_do_not_pass_for_one():
    loose = [node(f"a-loose-{i}", "1") for i in range(4)]
    assert spanned(run(*loose, *racks(a1=2, b1=2), *team(4))) == {"a1": 2, "b1": 2}


def test_a_span_that_fails_takes_nothing_from_the_budget(monkeypatch):
    for name in ("_PASSES", "_PASSES_A_MEMBER", "_NODE_VISITS"):
        monkeypatch.setattr(budget, name, 0)
    rules = f'{CLOSE} filter count(p in domain("rack").pods) < 1'
    world = run(*racks(a1=3, a2=3, a3=3, a4=3, a5=3), *team(5), rules=rules)
    assert len(spanned(world)) == 5


def test_spans_that_fail_cost_no_more_than_an_attempt_may(monkeypatch):
    spent, fits = Counter(), Search._fits

    def counted(search, confinement):
        before = search._placer.work
        is_found = fits(search, confinement)
        spent[search._in_span] += search._placer.work - before
        return is_found

    monkeypatch.setattr(Search, "_fits", counted)
    nodes = racks(**{f"a{i:02}": 4 for i in range(40)})
    world = run(*nodes, *team(40), rules=f'{CLOSE} filter count(p in domain("rack").pods) < 1')
    assert all(by_rank(world, 40))
    assert 0 < spent[True] <= (300 + 12 * 40) * 1.1  # a search ends the step that it is in


def test_subgroups_span_the_fewest_racks_with_whole_blocks_in_the_order_of_their_ranks():
    rules = f'{CLOSE} subgroup by floor(number(pod.labels["{INDEX}"]) / 2) within "block"'
    world = run(*racks(a1=3, a2=3, a3=2, a4=4, a5=5), *team(8), rules=rules)
    nodes = by_rank(world, 8)
    blocks = [(int(each[1]) // 2, each[-2:]) for each in nodes]
    assert spanned(world) == {"a4": 4, "a5": 4}
    assert blocks[::2] == blocks[1::2]
    assert are_neighbours(nodes)


def test_a_spare_subgroup_is_not_split_to_stay_in_its_siblings_racks():
    rules = f'{CLOSE} subgroup by floor(number(pod.labels["{INDEX}"]) / 2) within "block"'
    world = run(*racks(a1=3, a2=3, a3=2), *team(6, minimum=4), rules=rules)
    assert spanned(world) == {"a1": 2, "a2": 2, "a3": 2}


def test_explain_names_the_racks_of_the_span(tmp_path):
    bench = Workbench(tmp_path, *racks(a1=1, a2=2, a3=2), *team(4))
    assert "gang within zone=a, rack in (a2, a3)" in bench.text("g0", f"policy t {{ {CLOSE} }}")


def test_a_preemptor_is_nominated_by_rank_and_goes_where_its_room_was_made():
    nodes = racks(a1=2, a2=2)
    busy = [pod(f"on-{i}", "1", node=each["metadata"]["name"]) for i, each in enumerate(nodes)]
    world = run(*nodes, *busy, *team(4, priority=9))
    assert len(world.evicted) == 4
    assert are_neighbours(by_rank(world.delete(*world.evicted).run(), 4))


def test_a_nominee_stays_with_its_node_though_fewer_racks_have_come_free():
    nodes = racks(a1=1, a2=1, a3=1)
    busy = [pod(f"on-{i}", "1", node=each["metadata"]["name"]) for i, each in enumerate(nodes)]
    world = run(*nodes, *busy, *team(3, priority=9))
    world.delete(*world.evicted).add(*racks(a4=2)).run()
    assert spanned(world) == {"a1": 1, "a2": 1, "a3": 1}


JOB_SET, LWS, KUBEFLOW = (
    "jobset.sigs.k8s.io",
    "leaderworkerset.sigs.k8s.io",
    "training.kubeflow.org",
)
PAIRS = [(0, 9), (0, 10), (0, 11), (9, 0), (10, 0), (10, 1)]
ROLES = [("master", 0), ("ps", 0), ("worker", 0), ("worker", 2), ("worker", 9), ("worker", 10)]


@pytest.mark.parametrize(
    ("keys", "ranks"),
    [
        ((f"{JOB_SET}/job-global-index", INDEX), PAIRS),
        ((f"{JOB_SET}/job-index", INDEX), PAIRS),
        ((f"{LWS}/group-index", f"{LWS}/worker-index"), PAIRS),
        (("ray.io/worker-group-replica-index", "ray.io/replica-host-index"), PAIRS),
        ((f"{KUBEFLOW}/replica-type", f"{KUBEFLOW}/replica-index"), ROLES),
        (("volcano.sh/task-spec", "volcano.sh/task-index"), [("master", 0), ("a", 0), *ROLES[2:]]),
    ],
)
def test_each_controllers_ranks_share_nodes(keys, ranks):
    labels = [gang("g", 6) | dict(zip(keys, map(str, rank), strict=True)) for rank in ranks]
    members = [pod(f"g{i}", "1", labels=labels[i]) for i in (3, 0, 5, 4, 1, 2)]
    members = [trimmed("v1", "Pod", each) for each in members]  # as snapshots and recordings do
    nodes = by_rank(run(*racks("2", a1=3), *members), 6)
    assert nodes[::2] == nodes[1::2]


@pytest.mark.parametrize("index", ["x", "", "-1", "1.5"])
def test_a_label_that_is_no_number_is_no_rank(index):
    def placed(key):
        labels = [gang("g", 4) | {key: f"{index}{'a' * i * (not index)}"} for i in range(4)]
        members = [pod(f"g{i}", "1", labels=labels[i]) for i in range(4)]
        return by_rank(run(*racks("2", a1=2), *members), 4)

    assert placed(INDEX) == placed("other") == ["n0-a1", "n1-a1"] * 2


def test_ranks_count_only_under_within():
    assert by_rank(World(*racks("2", a1=2), *team(4)).run(), 4) == ["n0-a1", "n1-a1"] * 2
    everywhere = run(*racks("2", a1=2), *team(4), rules='gang within "rack", "*"')
    assert by_rank(everywhere, 4) == ["n0-a1", "n0-a1", "n1-a1", "n1-a1"]


def test_members_that_prefer_different_nodes_keep_them():
    rules = f'{CLOSE} prefer (number(pod.labels["{INDEX}"]) in [0, 2]) == (node.name == "n1-a1")'
    assert by_rank(run(*racks("2", a1=2), *team(4), rules=rules), 4) == ["n1-a1", "n0-a1"] * 2
