import pytest

from policysched._kube import StatusError, retry_delay


def test_the_delay_grows_to_a_ceiling_and_never_undercuts_retry_after():
    assert retry_delay(1) < retry_delay(3) < retry_delay(10**6) <= 8
    assert retry_delay(1, StatusError("busy", 429, retry_after=20)) >= 20


@pytest.mark.parametrize(
    ("status", "transient", "may_have_committed"),
    [(403, False, False), (409, False, False), (429, True, False), (504, True, True)],
)
def test_only_a_server_error_leaves_the_outcome_unknown(status, transient, may_have_committed):
    error = StatusError("", status)
    assert (error.transient, error.may_have_committed) == (transient, may_have_committed)
