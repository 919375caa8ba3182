import os

import pytest

from tests.support.binaries import BinariesError, NoInstallerError, find_binaries, find_prometheus
from tests.support.controlplane import ControlPlane


def _found(find):
    try:
        return find()
    except BinariesError as error:
        problem = error
    if isinstance(problem, NoInstallerError) and os.environ.get("CI") != "true":
        pytest.skip(str(problem))
    pytest.fail(str(problem), pytrace=False)


@pytest.fixture(scope="session")
def binaries():
    return _found(find_binaries)


@pytest.fixture(scope="session")
def prometheus_binaries():
    return _found(find_prometheus)


@pytest.fixture(scope="session")
def shared_cluster(binaries):
    with ControlPlane(binaries) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """This worker's control plane, holding only the namespace and RBAC of deploy/."""
    yield shared_cluster
    shared_cluster.wipe()


@pytest.fixture
def api(cluster):
    return cluster.api


@pytest.fixture
def fresh_cluster(binaries):
    """A control plane of the test's own, for one that kills the API server."""
    with ControlPlane(binaries) as cluster:
        yield cluster
