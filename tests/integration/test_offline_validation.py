"""The resources that the offline commands refuse and accept, against the real API server."""

import pytest

from policysched._manifests import load_cluster
from tests.support.api import ApiError
from tests.support.offline import NOW, write
from tests.support.resource_cases import ACCEPTED, REFUSED
from tests.support.world import decode


def dry_run(api, manifest):
    return api.request("POST", api.path(manifest["kind"]), manifest, dryRun="All")


def test_the_api_server_refuses_what_we_refuse(api):
    for manifest, words in REFUSED:
        with pytest.raises(ApiError) as refusal:
            dry_run(api, manifest)
        assert refusal.value.status == 422, words


def test_what_both_accept_has_the_same_amounts(api, tmp_path):
    for manifest in ACCEPTED:
        ours = load_cluster([write(tmp_path, manifest)], NOW).objects[-1]
        theirs = decode(dry_run(api, manifest))
        field = "resources" if manifest["kind"] == "Pod" else "allocatable"
        assert getattr(ours, field) == getattr(theirs, field), manifest
