"""Repeats an API call while its failures are transient, for five tries or 20 seconds."""

import tenacity

from policysched._kube import KubeError, retry_delay


def _delay(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    return retry_delay(state.attempt_number, error if isinstance(error, KubeError) else None)


with_retries = tenacity.retry(
    retry=tenacity.retry_if_exception(lambda e: isinstance(e, KubeError) and e.transient),
    stop=tenacity.stop_after_attempt(5) | tenacity.stop_after_delay(20),
    wait=_delay,
    reraise=True,
)
