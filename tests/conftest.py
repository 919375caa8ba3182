import pytest
from hypothesis import HealthCheck, settings

from policysched._engine import Engine
from tests.support.audit import Audit

# The same examples on every run, and no verdict that depends on how busy the machine is.
settings.register_profile(
    "repeatable", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")


@pytest.fixture(autouse=True)
def audit(monkeypatch):
    """Every engine in this process is audited whenever it goes idle."""
    audit = Audit()
    monkeypatch.setattr(Engine, "step", lambda engine: audit.step(engine))
    return audit
