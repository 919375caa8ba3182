"""The file that `run --config` names."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from policysched._files.documents.document import Document, FieldPath, format_path
from policysched._files.schemas import FileFormat, read_checked
from policysched._files.text import InputError

_FORMAT = FileFormat("config", "an apiVersion and a kind", before_fields="it has")


@dataclass(frozen=True, slots=True)
class Config:
    document: Document
    folder: Path

    def get(self, field: FieldPath) -> Any:
        """None if the file does not set it."""
        value = self.document.value
        for step in field:
            value = None if value is None else value.get(step)
        return value

    def error(self, message: str, field: FieldPath) -> InputError:
        return self.document.error(f"{format_path(field)}: {message}", field)


def read_config(path: str) -> Config:
    return Config(read_checked(path, _FORMAT), Path(path).parent)
