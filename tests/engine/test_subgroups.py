import pytest

from policysched._explain import Explainer
from tests.support.objects import gang, node, pod
from tests.support.world import World, bundle_of

IN_PAIRS = 'subgroup by floor(number(pod.labels["index"]) / 2) within "block"'
POLICY = f'policy t {{ gang within "rack" {IN_PAIRS} }}'


def blocks(**sizes):
    """One-core nodes. A block named `a1` is in rack `a`."""
    return [
        node(f"{block}-{i}", cpu="1", labels={"block": block, "rack": block[0]})
        for block, size in sizes.items()
        for i in range(size)
    ]


def team(size, minimum=None, name="g", **fields):
    labels = gang(name, minimum or size)
    return [
        pod(f"{name}{i}", "1", labels=labels | {"index": str(i)}, **fields) for i in range(size)
    ]


def blocks_of(world, name="g"):
    return [(world.node_of(each) or "")[:2] for each in world.pods if each.startswith(name)]


def test_a_rack_with_room_that_is_split_badly_is_passed_over():
    world = World(*blocks(a1=3, a2=1, b1=2, b2=3), *team(4), policy=POLICY).run()
    assert blocks_of(world) == ["b1", "b1", "b2", "b2"]


def test_no_member_starts_while_one_subgroup_has_no_block_and_freed_room_wakes_the_gang():
    world = World(*blocks(a1=2, a2=2, a3=1), pod("old", "1", node="a2-0"), *team(4), policy=POLICY)
    assert world.run().bind_order == []
    assert "No block has room for sub-group 1, and block=a2 comes" in world.waits["g0"].message
    assert len(world.delete("old").run().bind_order) == 4


def test_a_relabelled_node_wakes_the_gang():
    world = World(*blocks(a1=1, a2=1), *team(2), policy=f"policy t {{ {IN_PAIRS} }}").run()
    assert len(world.add(node("a2-0", cpu="1", labels={"block": "a1"})).run().bind_order) == 2


def test_a_later_label_serves_only_the_subgroups_for_which_the_first_has_no_room():
    world = World(*blocks(a1=1, a2=1, b1=2), *team(4), policy=f'policy t {{ {IN_PAIRS}, "rack" }}')
    assert blocks_of(world.run()) == ["b1", "b1", "a1", "a2"]


def test_a_replacement_waits_for_the_block_of_its_subgroup():
    world = World(*blocks(a1=2, a2=2, a3=1), *team(4), policy=POLICY).run()
    world.add(pod("squatter", "1", node=world.node_of("g0"))).delete("g0").add(team(4)[0]).run()
    assert "were not within block=a1 with sub-group 0" in world.waits["g0"].message
    assert world.delete("squatter").run().node_of("g0").startswith("a1")


def test_spare_members_join_their_subgroup_or_begin_one_where_it_fits_whole():
    world = World(*blocks(a1=1, a2=2, a3=2, a4=1), *team(5, minimum=2), policy=POLICY).run()
    assert blocks_of(world) == ["a2", "a2", "a3", "a3", "a1"]


def test_a_preemptor_evicts_only_where_that_completes_a_block():
    running = [pod(f"on-{name}", "1", node=name) for name in ("a2-0", "a3-0", "a3-1")]
    world = World(*blocks(a1=2, a2=2, a3=2, a4=1), *running, *team(4, priority=9), policy=POLICY)
    assert world.run().evicted == ["on-a2-0"]
    assert blocks_of(world.delete("on-a2-0").run()) == ["a1", "a1", "a2", "a2"]


def test_gangs_that_differ_only_in_their_subgroups_do_not_share_a_failure():
    paired, single = team(2), team(2, name="h")
    single[1]["metadata"]["labels"]["index"] = "2"
    world = World(*blocks(a1=1, a2=1), *paired, *single, policy=POLICY).run()
    assert world.bind_order == ["h0", "h1"]


def test_a_reload_that_turns_a_group_into_a_subgroup_takes_effect():
    rule = 'policy t {{ {} by pod.namespace within "block" }}'.format
    members = [*team(2), pod("alone", "1")]
    world = World(*blocks(a1=2, a2=1), *members, policy=rule("gang"))
    world.engine.set_bundle(bundle_of(rule("subgroup")))
    assert world.run().nodes_of("g0", "g1", "alone") == ["a1-0", "a1-1", "a2-0"]


@pytest.mark.parametrize(("pairs", "starts"), [(40, True), (39, False)])
def test_many_subgroups_on_blocks_of_odd_sizes_need_no_long_search(pairs, starts):
    sizes = {f"a{i:02}": 3 if i < pairs else 1 for i in range(60)}
    world = World(*blocks(**sizes), *team(80), policy=POLICY).run()
    assert len(world.bind_order) == 80 * starts
    assert all("cannot fit" in each.message for each in world.waits.values())


def test_explain_names_the_block_and_knows_that_only_the_domains_stop_the_gang():
    def explained(*nodes):
        engine = (world := World(*nodes, *team(2), policy=POLICY)).engine
        return Explainer(engine).explain(engine.pod(world.uid("g1")))

    assert explained(*blocks(a1=1, a2=2)).filtering.domain == "rack=a, block=a2"
    waiting = explained(*blocks(a1=1, a2=1))
    assert waiting.obstacle.shortage.startswith("No block has room for sub-group 0")
    assert "gang within" in waiting.if_dropped


def test_gang_requests_is_the_total_of_the_largest_minimum():
    members = [pod(f"g{cpu}", cpu, labels=gang("g", 2)) for cpu in (1, 2, 3)]
    nodes = [node(f"n{size}", cpu="16", labels={"total": str(size)}) for size in range(1, 7)]
    policy = 'policy t { filter number(node.labels["total"]) == gang.requests.cpu }'
    world = World(*nodes, *members, pod("alone", "2"), policy=policy).run()
    assert world.nodes_of("g1", "g2", "g3", "alone") == ["n5", "n5", "n5", "n2"]
