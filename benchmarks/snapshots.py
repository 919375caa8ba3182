"""Snapshots of etcd that hold a benchmark's objects, kept under the hash of those objects."""

import hashlib
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.support.binaries import find_binaries
from tests.support.controlplane import ControlPlane


def snapshot_of(batches, folder):
    """The path of a snapshot with these batches of objects, created one batch after another.

    One is kept after each batch, so workloads that begin alike share the work.
    """
    batches = [batch for batch in batches if batch]
    digest, paths = hashlib.sha256(_api_server_identity()), []
    for batch in batches:
        digest.update(json.dumps(batch).encode())
        paths.append(folder / f"{digest.hexdigest()[:16]}.db")
    done = max((index + 1 for index, path in enumerate(paths) if path.exists()), default=0)
    if done < len(paths):
        folder.mkdir(parents=True, exist_ok=True)
        with ControlPlane(snapshot=paths[done - 1] if done else None) as cluster:
            for batch, path in zip(batches[done:], paths[done:], strict=True):
                print(f"Creating {len(batch):,} objects for {path}", file=sys.stderr)
                _create(cluster.api, batch)
                unfinished = path.with_suffix(f".{os.getpid()}")
                cluster.save(unfinished)
                unfinished.rename(path)
    return paths[-1]


def _api_server_identity():
    """Another version may store other defaults. Its size tells them apart without running it."""
    return str((find_binaries() / "kube-apiserver").stat().st_size).encode()


def _create(api, manifests):
    def create(manifest):
        metadata = manifest["metadata"]
        for owner in metadata.get("ownerReferences", ()):
            if "uid" not in owner:  # it was created in an earlier batch
                kind = f"{owner['apiVersion']}/{owner['kind']}"
                owner["uid"] = api.get(kind, owner["name"], metadata["namespace"])["metadata"][
                    "uid"
                ]
        api.create(manifest)
        if manifest["kind"] == "Pod" and "status" in manifest:
            name, namespace = metadata["name"], metadata["namespace"]
            api.patch("Pod", name, {"status": manifest["status"]}, namespace, "status")

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(create, manifests))
