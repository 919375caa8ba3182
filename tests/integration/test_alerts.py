"""The shipped alert rules, as promtool judges them."""

import subprocess

import yaml

from tests.support.binaries import ROOT

ALERTS = ROOT / "deploy" / "chart" / "files" / "alerts.yaml"
[GROUP] = yaml.safe_load(ALERTS.read_text())["groups"]
RULES = {rule["alert"].removeprefix("Policysched"): rule for rule in GROUP["rules"]}
JOB = {"job": "policysched"}


def promtool(binaries, *arguments):
    result = subprocess.run([binaries / "promtool", *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def series(name, values, **labels):
    pairs = ",".join(f'{key}="{value}"' for key, value in (JOB | labels).items())
    return {"series": f"{name}{{{pairs}}}", "values": values}


def case(alert, inputs, firing):
    """`firing` maps a time to the labels of each alert that fires then. A value lasts a minute."""
    rule = RULES[alert]
    checks = [
        {
            "eval_time": time,
            "alertname": rule["alert"],
            "exp_alerts": [
                {"exp_labels": labels | rule["labels"], "exp_annotations": rule["annotations"]}
                for labels in alerts
            ],
        }
        for time, alerts in firing.items()
    ]
    return {"interval": "1m", "input_series": inputs, "alert_rule_test": checks}


def test_promtool_accepts_every_rule(prometheus_binaries):
    assert f"{len(RULES)} rules found" in promtool(prometheus_binaries, "check", "rules", ALERTS)


def test_alerts_fire_for_lasting_trouble_only(prometheus_binaries, tmp_path):
    failing, leads = "policysched_load_failing", "leader_election_master_status"
    down, flapping = ({"source": "prometheus", "query": name} for name in ("down", "flapping"))
    due = "policysched_pods_due_for_expulsion"
    polls = [
        series(failing, "0x9 1x29 0x30", **down),
        series(failing, "0x9 " + "1 0 " * 15 + "0x30", **flapping),
        series(failing, "0x9 1 1 0x58", source="prometheus", query="brief"),
        series(failing, "0x70", source="metrics.k8s.io"),
    ]
    cases = [
        case("LoadMissing", polls, {"19m": [], "30m": [JOB | down, JOB | flapping], "55m": []}),
        case(
            "HasNoLeader",
            [series(leads, "1x4 0x20", instance="a"), series(leads, "0x5 1x4 0x20", instance="b")],
            {"5m": [], "9m": [], "15m": [{}]},
        ),
        case(
            "LeaderNotReady",
            [
                *(series("policysched_ready", "0x20", instance=each) for each in "ab"),
                series(leads, "1x20", instance="a"),
                series(leads, "0x20", instance="b"),
            ],
            {"4m": [], "6m": [JOB | {"instance": "a"}]},
        ),
        case(
            "ReplicasDisagree",
            [
                series("policysched_bundle_info", "1x20", instance="a", hash="new"),
                series("policysched_bundle_info", "1x20", instance="b", hash="old"),
            ],
            {"9m": [], "11m": [JOB]},
        ),
        case(
            "DeviceClash",
            [series("policysched_device_clashes", "0x4 1x4 0x9")],
            {"4m": [], "7m": [JOB], "12m": []},
        ),
        case(
            "NodesRested",
            [series("policysched_rested_nodes", "1x4 0x24 1x4 0 1x14 0 1x44", tenants="all")],
            {"31m": [], "55m": [], "65m": [JOB]},
        ),
        case(
            "ExpulsionsBehind",
            [
                series(due, "9x4 0x9 9x9 0 9x30", obstacle="pace"),
                series(due, "9x60", obstacle="protected"),
            ],
            {"20m": [], "29m": [], "32m": [JOB]},
        ),
    ]
    path = tmp_path / "tests.yaml"
    path.write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": cases}))

    assert "SUCCESS" in promtool(prometheus_binaries, "test", "rules", path)
