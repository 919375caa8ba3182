import pytest

from policysched._engine.planning.planner import Planner


@pytest.fixture
def attempts(monkeypatch):
    """The first pod of each job that is planned, by name."""
    names, plan = [], Planner.plan

    def counted(self, job, members):
        names.append(members[0].pod.name)
        return plan(self, job, members)

    monkeypatch.setattr(Planner, "plan", counted)
    return names
