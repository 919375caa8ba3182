"""The output of `validate`."""

from typing import Literal, Self

import msgspec

from policysched import _language
from policysched._output.base import Output


class Diagnostic(Output):
    file: str
    line: int
    column: int
    end_line: int
    end_column: int
    severity: Literal["error", "warning"]
    code: str
    message: str
    help: str | None

    @classmethod
    def of(cls, found: _language.Diagnostic) -> Self:
        return msgspec.convert(found.as_json(), cls)


class ValidateOutput(Output):
    diagnostics: list[Diagnostic]
