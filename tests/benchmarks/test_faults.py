"""The benchmark of faults reads its trace, and measures, as it says."""

import json

import pytest

import policysched
from benchmarks import faults, traces


def test_a_servers_overlapping_faults_reach_the_replay_and_goodput_ends_with_the_arrivals(tmp_path):
    events = [("start", 1), ("start", 1.5), ("end", 2), ("end", 3)]
    listed = [{"node_id": "a", "event_type": f"fault_{e}", "event_time": at} for e, at in events]
    (tmp_path / "trace.json").write_text(json.dumps(listed))
    servers, day = traces.infinitehbd(tmp_path / "trace.json"), 86400
    assert (len(servers), sum(map(bool, servers))) == (400, 1)

    jobs = [traces.Job(0, 1.25 * day, 128), traces.Job(4 * day, 9 * day, 1)]
    down = faults.write_faults(tmp_path / "faults.csv", servers, 0, 4 * day, rate=25)
    table = traces.write_table(tmp_path / "jobs.csv", jobs)
    cluster = policysched.load_cluster(traces.nodes(16))
    [run] = policysched.replay(table, cluster, faults=down, checkpoint=day, release_after=0).runs
    play = faults.measure(run, jobs)
    assert (play.faults, play.waits, play.delays) == (1, [0], [pytest.approx(48)])
    assert play.goodput == pytest.approx(128 * 1.25 / (128 * 4 - 8 * 2))
