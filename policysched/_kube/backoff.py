"""How long to wait before trying again."""

import random

from policysched._kube.errors import KubeError

_FIRST_SECONDS = 0.2
_LONGEST_SECONDS = 8.0


def retry_delay(failures: int, error: KubeError | None = None) -> float:
    """Doubles with each failure in a row, with jitter, and never undercuts `Retry-After`."""
    ceiling = min(_LONGEST_SECONDS, _FIRST_SECONDS * 2.0 ** min(failures - 1, 16))
    return (error.retry_after if error else 0.0) + random.uniform(ceiling / 2, ceiling)
