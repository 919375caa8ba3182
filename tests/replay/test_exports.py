"""Slurm's accounting, and the Standard Workload Format."""

import pytest

import policysched
from tests.support.objects import node

PRODUCT = "nvidia.com/gpu.product"
HEAD = "JobID|Submit|Elapsed|AllocTRES"
TEAMS = "policy teams { queue by pod.namespace }"


def starts(run):
    return {job.name: job.start for job in run.jobs}


def gpus(count, nodes=1):
    return f"cpu={nodes},gres/gpu={count},node={nodes}"


@pytest.mark.parametrize("step", [1, -1])
def test_of_columns_that_say_the_same_the_better_is_read_in_any_order(play, step):
    cells = {"JobIDRaw": "9", "JobID": "7_2", "Submit": "0", "Elapsed": "00:01:00"}
    cells |= {"ElapsedRaw": "60", "ReqTRES": gpus(1), "AllocTRES": gpus(8), "NNodes": "1"}
    cells |= {"AllocNodes": "1", "NCPUS": "1", "AllocCPUS": "1", "Restarts": "0"}
    cells |= {"Timelimit": "00:02:00", "TimelimitRaw": "2", "JobName": '"quoted" name'}
    [job] = play("|".join(list(cells)[::step]), "|".join(list(cells.values())[::step])).jobs
    assert (job.name, job.gpus, job.end) == ("7_2", 8, 60)


def test_rows_that_are_no_jobs_are_counted_and_named(table):
    path = table(
        "JobID|Submit|Start|Elapsed|State|AllocTRES",
        *(f"{n}|0|0|00:00:05|COMPLETED|cpu=1" for n in range(3)),
        "3|0|0|INVALID|FAILED|cpu=1",
        "4|Unknown|0|00:00:05|FAILED|cpu=1",
        "5_[1,3,...]|0|None|00:00:00|CANCELLED by 1|",
        "6|0|0|00:00:05|a|b|cpu=1",
        "7|0|0|soon|FAILED|cpu=1",
        "8|0|0|00:00:05|RUNNING|cpu=1",
        *(f"8.{n}|0|0|00:00:05|RUNNING|cpu=1" for n in range(4)),
    )
    trace = policysched.load_trace(path)
    jobs = policysched.replay(trace, policysched.load_cluster(node("n"))).runs[0].jobs
    assert [job.name for job in jobs] == ["0", "1", "2", "8"]
    assert [each.removeprefix(f"{path}: ") for each in trace.warnings] == [
        "left out, as Elapsed is INVALID: 1 row (line 5)",
        "left out, as Submit is Unknown: 1 row (line 6)",
        "left out, as they never started: 1 row (line 7)",
        "left out, as they do not have the header's 6 cells: 1 row (line 8)",
        "left out, as Elapsed is not a number of seconds, or a duration such as 90min, 1h30m or "
        "01:30:00: 1 row (line 9)",
        "given the run time seen so far, as they still ran: 1 row (line 10)",
        "left out, as they are steps within jobs: 4 rows (lines 11, 12, 13, ...)",
    ]


def test_an_export_that_is_mostly_unreadable_is_refused(play):
    with pytest.raises(policysched.InputError, match=r":3: column 2 \(Submit\)"):
        play(HEAD, "1|0|5|cpu=1", "2|01/02/25|5|cpu=1", "3|01/02/25|5|cpu=1")


def test_slurms_priority_orders_and_never_evicts(play):
    rows = [f"{n}|{n}|100|{gpus(8)}|{p}" for n, p in enumerate([1, 2, 4294901757, 3])]
    run = play(f"{HEAD}|Priority", *rows)
    assert starts(run) == {"0": 0, "2": 100, "3": 200, "1": 300}
    assert [job.evictions for job in run.jobs] == [0] * 4


def test_a_guarantee_is_reclaimed_whatever_slurms_priority(play):
    policy = f"queue a {{ guarantee gpu 8 }} queue b {{}} {TEAMS}"
    rows = [f"1|0|900|{gpus(8)}|9|b", f"2|10|100|{gpus(8)}|1|a"]
    assert starts(play(f"{HEAD}|Priority|Account", *rows, policy=policy))["2"] == 40


@pytest.mark.parametrize(("count", "nodes"), [(3, 2), (9, 2), (1, 3), (23, 3)])
def test_gpus_that_do_not_divide_among_the_nodes_keep_their_total(play, count, nodes):
    rest = [f"{n}|1|100|{gpus(1)}" for n in range(1, 26 - count)]
    run = play(HEAD, f"0|0|100|{gpus(count, nodes)}", *rest, nodes=3)
    assert (run.jobs[0].gpus, run.jobs[0].pods) == (count, nodes)
    assert [job.wait > 0 for job in run.jobs] == [False] * len(rest) + [True]


@pytest.mark.parametrize(
    "cells",
    [
        "AllocTRES\n0|5|cpu=8,mem=1G,node=3",
        "Alloc TRES|n_nodes\n0|5|cpu=8|3",
        "NCPUS|NNodes\n0|5|8|3",
        "AllocCPUS|NNodes|ReqTRES\n0|5|8|3|cpu=1,node=1",
    ],
)
def test_cpus_and_memory_are_not_rounded_past_their_total(play, cells):
    policy = f"queue default {{ limit cpu 8, memory 1Gi }} {TEAMS}"
    policy += " policy p { filter pod.requests.cpu > 2.6 }"
    [job] = play(f"Submit|Elapsed|{cells}", policy=policy).jobs
    assert (job.start, job.pods) == (0, 3)


def test_a_job_arrives_when_it_is_eligible(play):
    run = play(f"{HEAD}|Eligible", "1|0|5|cpu=1|70", "2|10|5|cpu=1|Unknown")
    assert [(job.submit, job.wait) for job in run.jobs] == [(70, 0), (10, 0)]


@pytest.mark.parametrize(
    ("column", "long", "short", "start"),
    [
        ("Timelimit", "01:00:00", "00:10:00", 200),
        ("TimelimitRaw", "60", "10", 200),
        ("Timelimit", "01:00:00", "00:01:00", 200),
        ("Timelimit", "01:00:00", "UNLIMITED", 3100),
        ("TimelimitRaw", "60", "Partition_Limit", 3100),
    ],
)
def test_a_time_limit_lets_a_job_backfill(play, column, long, short, start):
    rows = [f"1|0|3000|{gpus(4)}|{long}", f"2|1|100|{gpus(8, 2)}|{long}"]
    run = play(f"{HEAD}|{column}", *rows, f"3|200|90|{gpus(2)}|{short}")
    assert starts(run) == {"1": 0, "2": 3000, "3": start}


@pytest.mark.parametrize(
    ("asked", "given", "pool"),
    [
        ("gres/gpu:a10=1", "gres/gpu=1", "a10"),
        ("gres/gpu:a100_80=1", "gres/gpu=1,gres/gpu:a100_80=1,gres/gpumem=9G", "a100"),
        ("gres/gpu:rtx2080ti=1", "gres/gpu:rtx2080ti=1", "rtx"),
        ("gres/gpu=1", "gres/gpu=1,gres/gpu:rtx2080ti=1", "a100"),
        ("gres/gpu:a40=1", "gres/gpu=1", "a100"),
        ("gres/gpu:a100_1g.10gb=1", "gres/gpu=1", "mig"),
    ],
)
def test_a_job_gets_the_type_of_gpu_that_it_asked_for(table, asked, given, pool):
    products = {"a10": "NVIDIA-A10", "a100": "NVIDIA-A100-SXM4-80GB", "rtx": "GeForce-RTX-2080-Ti"}
    nodes = [node(name, gpu=1, labels={PRODUCT: each}) for name, each in products.items()]
    nodes.append(node("mig", resources={"nvidia.com/mig-1g.10gb": 7}))
    policy = " ".join(f'pool {e} when node.name == "{e}"' for e in (*products, "mig"))
    policy += ' policy p { score if node.name == "a100" then 1 else 0 }'
    path = table(f"{HEAD}|ReqTRES", f"1|0|5|{given}|{asked}")
    result = policysched.replay(path, policysched.load_cluster(nodes), policy={"a.pol": policy})
    assert result.runs[0].jobs[0].pool == pool
    assert ['"a40" take any GPU (1 here)' in e for e in result.warnings] == [True] * (
        "a40" in asked
    )


def swf(number, submit, runs, cpus, status=1, asked=-1):
    return f" {number} {submit} 0\t{runs} {cpus} -1 -1 {asked} 600 1024 {status} 3 7 -1 2 -1 -1 -1"


def test_swf_jobs_are_spread_over_as_few_nodes_as_they_need(play):
    lines = ["; Version: 2.2", "; UnixStartTime: 1735758000", ";", swf(1, 0, 90.5, 128)]
    rule = 'now.hour == 19 and pod.labels["user"] + pod.labels["queue"] == "32"'
    policy = f"policy p {{ filter {rule} and pod.requests.memory == pod.requests.cpu * 1Mi }}"
    run = play(*lines, swf(2, 5, 10, -1, asked=4), nodes=2, policy=policy)
    assert [(j.namespace, j.name, j.pods, j.start, j.end) for j in run.jobs] == [
        ("group-7", "1", 2, 0, 90.5),
        ("group-7", "2", 1, 90.5, 100.5),
    ]


def test_an_swf_job_that_ran_in_parts_counts_once(play):
    summed = [swf(1, 0, 30, 1), swf(1, 0, 10, 1, status=2), swf(1, -1, 20, 1, status=3)]
    run = play(*summed, swf(2, 0, 5, 1, status=2), swf(2, -1, 6, 1, status=4))
    assert [(job.name, job.end) for job in run.jobs] == [("1", 30), ("2", 11)]


def test_swf_jobs_that_never_ran_are_counted_and_named(table):
    path = table(swf(1, 0, -1, 4, status=5), swf(2, 0, 5, -1), swf(3, 0, 5, 1))
    assert policysched.load_trace(path).warnings == (
        f"{path}: left out, as they have no run time: 1 row (line 1)",
        f"{path}: left out, as they have no processors: 1 row (line 2)",
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [("2 0 0 5 1", ":2: this line has 5 fields"), (swf(2, 0, "1,5", 1), ':2: field 4 is "1,5"')],
)
def test_a_bad_swf_line_is_named(play, line, message):
    with pytest.raises(policysched.InputError, match=message):
        play(swf(1, 0, 5, 1), line)


@pytest.mark.parametrize(
    ("names", "declared", "is_warned"),
    [
        *((f"vision {e}", "", True) for e in ("Vision", "vison", "visoin", "visions", "vizion")),
        ("ml-ops ml_ops", "", True),
        ("vison", "queue vision {}", True),
        ("vision visions", "queue vision {} queue visions {}", False),
        ("team-a team-b teamc teamd group-1 group-11 group-1-1 nlp mlp", "", False),
    ],
)
def test_queues_that_may_be_meant_as_one_earn_a_warning(table, names, declared, is_warned):
    path = table("submit,duration,namespace", *(f"0,1,{each}" for each in names.split()))
    policy = {"a.pol": f'queue "*" {{}} {declared} {TEAMS}'}
    warnings = policysched.replay(path, policysched.load_cluster(node("n")), policy=policy).warnings
    assert ["differ only in case or spelling" in each for each in warnings] == [True] * is_warned
