import itertools

import pytest

import policysched
from tests.support.objects import node


@pytest.fixture
def table(tmp_path):
    """Writes lines to a new CSV file."""
    serials = itertools.count()

    def write(*lines):
        path = tmp_path / f"jobs-{next(serials)}.csv"
        path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        return path

    return write


@pytest.fixture
def play(table):
    """Replays a table on nodes of 8 GPUs, and returns the run."""

    def play(*lines, policy="", nodes=1, beside=(), **options):
        machines = [node(f"n{index}", 64, "256Gi", 8) for index in range(nodes)]
        cluster = policysched.load_cluster(machines, beside)
        result = policysched.replay(table(*lines), cluster, policy={"a.pol": policy}, **options)
        return result.runs[0]

    return play
