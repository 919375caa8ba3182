"""Devices and shares of GPUs over time."""

import pytest

import policysched
from tests.replay.test_recordings import START, ran, seen, text_of
from tests.support.devices import DRIVER, claimant, device_class, gpus, resource_slice
from tests.support.objects import GPU, node

SHARED = [node("d"), resource_slice("d", gpus(2, shareable=True))]


def times(run, origin=0):
    return {job.name: tuple(t and t - origin for t in (job.start, job.end)) for job in run.jobs}


@pytest.mark.parametrize(
    "classes", [[], [device_class()], [device_class("x", DRIVER, extendedResourceName=GPU)]]
)
def test_shares_and_whole_gpus_take_turns_on_the_same_devices(play, classes):
    rows = [
        "a,0,3600,0.75,1",
        "b,0,7200,0.5,2",
        "c,1,3600,0.25,1",
        "whole,2,3600,2,1",
        "e,3,10,0.1,1",
    ]
    run = play("name,submit,duration,gpu,pods", *rows, nodes=0, beside=[*SHARED, *classes])
    assert times(run) == {
        "a": (0, 3600),
        "b": (0, 7200),
        "c": (1, 3601),
        "whole": (7200, 10800),
        "e": (3600, 3610),
    }
    assert [job.gpus for job in run.jobs] == pytest.approx([0.75, 1, 0.25, 2, 0.1])


def test_a_whole_gpu_comes_from_a_plugin_or_from_devices(play):
    run = play("name,submit,duration,gpu", "a,0,10,8", "b,0,10,2", "c,0,10,1", beside=SHARED)
    assert times(run) == {"a": (0, 10), "b": (0, 10), "c": (10, 20)}


def test_an_evicted_share_is_released_and_taken_again(play):
    rows = ["low,0,100,0.6,2,0", "high,10,20,0.5,1,5"]
    run = play("name,submit,duration,gpu,pods,priority", *rows, nodes=0, beside=SHARED)
    assert times(run) == {"low": (0, 160), "high": (40, 60)}


def test_what_no_share_could_use_is_stranded(table):
    jobs = table("submit,duration,gpu", "0,3600,0.6", "0,3600,0.6")
    [run] = policysched.replay(jobs, policysched.load_cluster(SHARED)).to_dict()["runs"]
    assert run["overall"]["strandedGpuHours"] == pytest.approx(0.8)


@pytest.mark.parametrize("published", [[], [resource_slice("n", gpus(1))]])
def test_a_share_says_why_it_never_starts_where_no_gpu_can_be_shared(table, published):
    cluster = policysched.load_cluster([node("n", gpu=8), *published])
    result = policysched.replay(table("submit,duration,gpu", "0,5,0.5", "0,5,1"), cluster)
    share, whole = result.runs[0].jobs
    assert (share.start, whole.start) == (None, 0)
    assert share.gpus == 0.5
    assert [each["size"] for each in result.to_dict()["runs"][0]["bySize"]] == ["up to 1 GPU"]
    assert "no node has a GPU that can be shared" in share.message
    assert "part of a GPU never start" in " ".join(result.warnings)


def test_a_spreadsheets_days_earn_a_warning(table):
    def warnings(*rows):
        return policysched.load_trace(table("submit,duration", *rows)).warnings

    [warning] = warnings("45658.375,3600", "45660.5,600")
    assert ".csv:2: submit is read as seconds, but looks like a spreadsheet's" in warning
    assert not warnings("45658.375,3600", "55660.5,600")


def allocated(name, held, **fields):
    claim, pod = claimant(name, **fields)
    result = {"request": "r0", "driver": DRIVER, "pool": "n", "device": held}
    status = {"allocation": {"devices": {"results": [result]}}, "reservedFor": [{"uid": name}]}
    return claim | {"status": status}, pod


def test_a_recording_keeps_only_the_allocations_of_pods_that_were_running(tmp_path):
    first = [device_class(), resource_slice("n", gpus(1)), *allocated("old", "gpu-0", node="n")]
    entries = [*(seen(0, each) for each in first), ran("old", 0, 20)[1]]
    for at, name in enumerate("ab", 1):
        entries += [seen(at, each) for each in allocated(name, "gpu-0")]
    entries += [*ran("b", 30, 35), *ran("a", 40, 50), seen(22, allocated("b", "gpu-0")[0])]
    # The driver starts again, and publishes the same pool under another name.
    entries += [
        {"event": "deleted", "at": START + 5, "kind": "ResourceSlice", "key": f"n-{DRIVER}"}
    ]
    entries += [seen(6, resource_slice("n", gpus(1), name="again"))]
    (tmp_path / "trace").write_text(text_of(*entries))
    [run] = policysched.replay(tmp_path / "trace").runs
    assert times(run, START) == {"a": (20, 30), "b": (30, 35)}
    assert [job.gpus for job in run.jobs] == [1, 1]


@pytest.mark.parametrize("gpu", [0.6, 2])
def test_a_pod_on_a_node_that_is_down_keeps_its_devices_and_its_replacement_gets_others(
    play, table, gpu
):
    beside = [*SHARED, node("e"), resource_slice("e", gpus(2, shareable=True))]
    rows = (f"a,0,1000,{gpu}", "later,600,10,2")
    options = {"policy": 'policy p { prefer node.name == "d" }', "nodes": 0, "beside": beside}
    run = play(
        "name,submit,duration,gpu", *rows, faults=table("node,start,end", "d,100,900"), **options
    )
    assert times(run) == {"a": (0, 1400), "later": (900, 910)}
