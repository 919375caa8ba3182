"""How a call to the API server fails, and how long to wait before the next."""

import random
from http import HTTPStatus

_FIRST_DELAY_SECONDS = 0.2
_LONGEST_DELAY_SECONDS = 8.0


class KubeError(Exception):
    """`str()` is one line that names the cause and the place."""

    transient = False  # the same request may well succeed later
    may_have_committed = False
    retry_after = 0.0


class CredentialsError(KubeError):
    """No usable kubeconfig or service account."""


class EvictionRefusedError(KubeError):
    """The Eviction API will not take the pod, which says nothing about deleting it."""


class BudgetError(EvictionRefusedError):
    """A PodDisruptionBudget allows no eviction now."""


class NoAnswerError(KubeError):
    """The connection failed, timed out, or carried something other than an API reply."""

    transient = True

    def __init__(self, message: str, *, sent: bool) -> None:
        super().__init__(message)
        self.may_have_committed = sent


class StatusError(KubeError):
    """The API server answered, and not with success."""

    def __init__(self, message: str, status: int, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after
        self.may_have_committed = (
            status >= HTTPStatus.INTERNAL_SERVER_ERROR or status == HTTPStatus.REQUEST_TIMEOUT
        )
        self.transient = self.may_have_committed or status in (
            HTTPStatus.TOO_MANY_REQUESTS,
            HTTPStatus.UNAUTHORIZED,
        )


def has_status(error: KubeError, *statuses: int) -> bool:
    return isinstance(error, StatusError) and error.status in statuses


def concerns_every_request(error: KubeError) -> bool:
    """Whether other requests would fare no better, so that all of them should slow down."""
    return isinstance(error, NoAnswerError) or has_status(
        error, HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.UNAUTHORIZED
    )


def retry_delay(failures: int, error: KubeError | None = None) -> float:
    """Doubles with each failure in a row, with jitter, and never undercuts `Retry-After`."""
    ceiling = min(_LONGEST_DELAY_SECONDS, _FIRST_DELAY_SECONDS * 2.0 ** min(failures - 1, 16))
    return (error.retry_after if error else 0.0) + random.uniform(ceiling / 2, ceiling)
