import pytest

from policysched._manifests import load_cluster
from tests.support.offline import NOW, write


@pytest.fixture
def load(tmp_path):
    return lambda *manifests: load_cluster([write(tmp_path, *manifests)], NOW)


@pytest.fixture
def load_pods(load):
    return lambda *manifests: [each for each in load(*manifests).objects if each.kind == "Pod"]
