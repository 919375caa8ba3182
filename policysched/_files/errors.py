"""The one error that bad input raises."""


class InputError(Exception):
    """Input that cannot be used. Its text is one message with the place and the cause."""
