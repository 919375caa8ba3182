"""`simulate` has no volume controller, so what it chooses must stay chosen."""

import json
from datetime import UTC, datetime

from policysched._manifests import load_cluster
from policysched._simulator import SimulatedCluster, simulate
from tests.support.objects import manifest, node, pod
from tests.support.storage import claim, storage_class, volume
from tests.support.world import bundle_of


def test_three_replicas_do_not_share_two_local_volumes(tmp_path):
    labels = {"app": "db"}
    spec = {
        "replicas": 3,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod("any")["spec"]},
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim("data")["spec"]}],
    }
    items = [node("a"), node("b"), storage_class(), volume("x", on="b"), volume("y", on="b")]
    items.append(manifest("apps/v1", "StatefulSet", "db", spec=spec))
    path = tmp_path / "cluster.json"
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))

    objects = load_cluster([str(path)], datetime.now(UTC)).objects
    outcomes = simulate(SimulatedCluster(bundle_of(""), objects, 0)).outcomes
    assert [each.node for each in outcomes] == ["b", "b", None]
    assert "2 node(s) didn't find available persistent volumes to bind" in outcomes[2].message
