"""How a broken promise is reported. They are numbered as in `test_queue_invariants.py`."""


class BrokenPromiseError(AssertionError):
    def __init__(self, promise, what):
        super().__init__(f"promise {promise}: {what}")


def require(promise, holds, *what):
    if not holds:
        raise BrokenPromiseError(promise, " ".join(map(str, what)))
