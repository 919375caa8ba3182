"""The Grafana dashboard's queries, on a real Prometheus that scrapes a leader and a standby."""

import json
import math
import re
from collections import defaultdict
from string import Template

import pytest
import yaml

from tests.integration.test_election import leader_of, standby_of
from tests.support.api import wait_for
from tests.support.binaries import ROOT
from tests.support.helm import helm
from tests.support.objects import configmap, gang, node, pod
from tests.support.prometheus import Exporter, Prometheus

CHART = ROOT / "deploy" / "chart"
DASHBOARD = json.loads((CHART / "files" / "dashboard.json").read_text())
PANELS = {each["title"]: each for each in DASHBOARD["panels"] if each["type"] != "row"}
VARIABLES = {each["name"]: each for each in DASHBOARD["templating"]["list"]}
MINUTES = 10  # the window of every rate, which is longer than the run
POLICY = """
pool large when node.name == "full"
queue lab {}
queue a { parent lab  guarantee cpu 4, gpu 2 in large }
queue b { parent lab  guarantee cpu 8, gpu 4 in large }
policy teams {
  queue by pod.labels["team"]
  gang by pod.labels["groupName"] minAvailable number(pod.labels["minAvailable"])
}
"""


def member(name, **labels):
    return pod(name, 2, gpu=1, labels={"team": name[0], **labels})


def ask(prometheus, query, job="policysched"):
    window = f"{MINUTES}m"
    values = {"job": job, "resource": "cpu", "__range": window, "__rate_interval": window}
    return prometheus.query(Template(query).substitute(values))


def legend(form, labels):
    names = Template(re.sub(r"\{\{(\w+)}}", r"${\1}", form))
    return names.substitute(defaultdict(str, labels)).strip()


def shown(prometheus, title, job="policysched"):
    """The panel's value for each name in its legend."""
    lines = [
        (legend(target["legendFormat"], labels), n)
        for target in PANELS[title]["targets"]
        for labels, n in ask(prometheus, target["expr"], job)
    ]
    assert len(dict(lines)) == len(lines), f"{title} repeats a name: {lines}"
    return dict(lines)


def times(count):
    """A rate per minute. Prometheus extrapolates a little past the first and the last sample."""
    return pytest.approx(count / MINUTES, rel=0.25)


class Between:
    def __init__(self, low, high):
        self.low, self.high = low, high

    def __eq__(self, value):
        return self.low < value < self.high


def play(api, leader):
    """Team a fills a node, b reclaims one pod's room, three pods wait, and two edits come."""
    api.create_all(member(f"a{i}") for i in range(4))
    for i in range(4):
        leader.wait_until_bound(f"a{i}")
    api.create(member("b0"))
    leader.wait_until_bound("b0")
    api.create_all([member("a4"), member("a5", **gang("g", 2)), member("a6", **gang("g", 2))])
    api.apply(configmap({"teams.pol": POLICY + "policy more { score +node.allocatable.cpu }"}))


def test_every_panel_shows_what_happened(cluster, api, prometheus_binaries, tmp_path):
    # Of 11 GPUs, 5 will be used. The full node strands 4, and the small one 1 of its 2.
    nodes = [node("full", 8, gpu=8), node("small", 2, gpu=2, taints=["closed"])]
    outsider = node("lent", 2, gpu=1), pod("outsider", 2, gpu=1, node="lent", scheduler="other")
    api.create_all([*nodes, *outsider, configmap({"teams.pol": POLICY})])
    replicas = leader, standby = leader_of(cluster), standby_of(cluster)
    with Exporter() as unelected:
        targets = {"policysched": [each.address for each in replicas], "alone": unelected.address}
        prometheus = cluster.adopt(Prometheus(prometheus_binaries, tmp_path, targets))
        prometheus.wait_until_scraping()

        play(api, leader)
        accepted = 'policysched_reloads_total{result="accepted"}'
        wait_for(lambda: all(each.metrics()[accepted] == 2 for each in replicas), "the reload")
        api.apply(configmap({"teams.pol": "policy broken {"}))

        [bundle] = re.findall(r'bundle_info\{hash="(\w+)"', leader.get("/metrics")[1])
        wait, backlog = Between(0, 60), {"active": 0, "backoff": 0, "unschedulable": 3, "gated": 0}
        expected = {
            "Ready replicas": {"Ready replicas": 2},
            "Waiting pods": {"Waiting pods": 3},
            "Evicted pods": {"Evicted pods": 1},
            "Stranded GPUs": {"Stranded GPUs": 5},
            "Last edit": {"Last edit": 0},
            "Bundle in force": {bundle: 1},
            "Wait until bound": {"median": wait, "95th percentile": wait},
            "Wait by queue": {"a": wait, "b": wait},
            "Wait for a first attempt": {"longest": 0},
            "Waiting pods by state": backlog,
            "Waiting pods by queue": {"a": 3, "b": 0},
            "Waiting gangs": {"gangs": 1},
            "Attempts per minute": {
                "scheduled": times(5),
                "unschedulable": Between(0, math.inf),
                "error": 0,
            },
            "Requested and guaranteed: $resource": {
                "a": 6,
                "a guarantee": 4,
                "b": 2,
                "b guarantee": 8,
            },
            "Share of guarantee: $resource": {"a": 1.5, "b": 0.25},
            "Departments: $resource": {"lab": 8, "lab guarantee": 12},
            "GPUs by queue and pool": {
                "a in large": 3,
                "a in large guarantee": 2,
                "b in large": 1,
                "b in large guarantee": 4,
            },
            "GPU-hours by queue and pool": {"a large": Between(0, 1), "b large": Between(0, 1)},
            "GPUs outside any queue": {"GPUs large": 0, "GPUs": 1},
            "Evictions per minute by cause": {
                "priority": 0,
                "reclaim": times(1),
                "fairShare": 0,
                "limit": 0,
                "overrun": 0,
                **dict.fromkeys(("broken", "restart", "move", "expel"), 0),
            },
            "Evictions per minute by queue": {"a": times(1), "b": 0},
            "Gang releases per minute": {"gangs": 0},
            "Pods due to be expelled": dict.fromkeys(
                ("protected", "unevictable", "disruptionBudget", "pace"), 0
            ),
            "Stranded gangs": {"gangs": 0},
            "GPUs": {"in use": 5, "stranded": 5, "free and usable": 1},
            "Reloads per minute": {"accepted": times(1), "refused": times(1)},
            "Replicas by bundle": {bundle: 2},
        }
        assert expected.keys() == PANELS.keys()

        def wrong():
            found = {title: shown(prometheus, title) for title in PANELS}
            return {title: lines for title, lines in found.items() if lines != expected[title]}

        wait_for(lambda: not wrong(), lambda: f"other values than {wrong()}")
        # The standby has the same pods in another state, which the panels have left out.
        assert standby.metrics()['scheduler_pending_pods{queue="active"}'] == 3

        unelected.text = re.sub(r".*leader_election.*\n", "", leader.get("/metrics")[1])
        wait_for(
            lambda: shown(prometheus, "Waiting pods by state", "alone") == backlog, "a lone run"
        )

        def choices(name):
            query = re.fullmatch(r"label_values\((.*), (\w+)\)", VARIABLES[name]["query"])
            return {labels[query[2]] for labels, _ in ask(prometheus, query[1])}

        assert choices("job") == targets.keys()
        assert "cpu" in choices("resource")


def test_the_panels_tile_the_grid_and_use_only_declared_variables():
    panels = DASHBOARD["panels"]
    cells = [
        (box["x"] + x, box["y"] + y)
        for box in (each["gridPos"] for each in panels)
        for x in range(box["w"])
        for y in range(box["h"])
    ]

    assert sorted(cells) == [(x, y) for x in range(24) for y in range(len(cells) // 24)]
    for key in ("id", "title"):
        assert len({each[key] for each in panels}) == len(panels)
    used = set(re.findall(r"\$\{?(\w+)", json.dumps(DASHBOARD)))
    assert used == {*VARIABLES, "__range", "__rate_interval"}
    for panel in PANELS.values():
        assert panel["datasource"] == {"type": "prometheus", "uid": "${datasource}"}
        assert len({each["refId"] for each in panel["targets"]}) == len(panel["targets"])
        for target in panel["targets"]:  # kube-scheduler has series of the same names
            assert not re.search(r'\b[a-z]+_\w+\b(?!\(|\{job="\$job")', target["expr"])


def test_the_chart_gives_each_release_a_dashboard_of_its_own(cluster, api):
    def installed(name, **values):
        values = {"dashboard": {"enabled": True, **values}}
        rendered = yaml.safe_load_all(helm(cluster, "template", name, CHART, values=values))
        [found] = (each for each in rendered if each["metadata"]["name"] == f"{name}-dashboard")
        created = api.create(found)
        return created["metadata"], json.loads(created["data"][f"{name}.json"])

    metadata, first = installed("placer")
    custom = {"labels": {"grafana_dashboard": "yes"}, "annotations": {"folder": "GPUs"}}
    elsewhere, second = installed("p" * 50, namespace="kube-public", **custom)

    assert metadata["labels"]["grafana_dashboard"] == "1"
    assert elsewhere["labels"]["grafana_dashboard"] == "yes"
    assert (elsewhere["namespace"], elsewhere["annotations"]) == ("kube-public", {"folder": "GPUs"})
    assert first["panels"] == DASHBOARD["panels"]
    assert first["title"] == first["templating"]["list"][1]["current"]["value"] == "placer"
    assert first["uid"] != second["uid"]
    assert len(second["uid"]) <= 40
