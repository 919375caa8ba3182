"""The base of every struct that a command prints."""

from typing import Any

import msgspec


class Output(msgspec.Struct, rename="camel"):
    """A field that is `None` is printed as null, and one that is `UNSET` is left out."""

    def to_dict(self) -> dict[str, Any]:
        plain: dict[str, Any] = msgspec.to_builtins(self, enc_hook=_as_builtin)
        return plain


def _as_builtin(value: object) -> object:
    """msgspec refuses subclasses of these, such as NumPy's floats and the parser's tokens."""
    for kind in (float, str):
        if isinstance(value, kind):
            return kind(value)
    raise NotImplementedError(f"{type(value).__name__} has no form in JSON")
