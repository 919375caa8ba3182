"""`-f a b`, which is also what a shell makes of `-f *.yaml`."""

from pathlib import Path
from typing import Any

from typer.core import TyperCommand

from policysched._files import (
    MANIFEST_SUFFIXES,
    STDIN,
    InputError,
    has_suffix,
    is_folder,
    list_folder,
    read_policies,
)

_FLAGS = ("-f", "--filename")


class FilesCommand(TyperCommand):
    """Gives `-f` the words that follow its first file, up to the command's own arguments."""

    fewest_arguments = 0

    def is_argument(self, word: str) -> bool:
        return False

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = [each for each in self.params if not getattr(each, "is_flag", True)]
        with_value = {name for each in options for name in each.opts}
        arguments, files, after_files = 0, [], False
        words = enumerate(args)
        for index, word in words:
            if word == "--":
                arguments += len(list(words))
            elif word.startswith("-") and word != STDIN:
                after_files = word.startswith(_FLAGS)
                if word in with_value:
                    next(words, None)
            else:
                arguments += 1
                if after_files := after_files and not self.is_argument(word):
                    files.append(index)
        moved = set(files[: max(arguments - self.fewest_arguments, 0)])
        rewritten = [f"--filename={w}" if i in moved else w for i, w in enumerate(args)]
        return super().parse_args(ctx, rewritten)


class DiffCommand(FilesCommand):
    fewest_arguments = 2


class ValidateCommand(FilesCommand):
    fewest_arguments = 1

    def is_argument(self, word: str) -> bool:
        if not (has_suffix(word, MANIFEST_SUFFIXES) or _is_folder_of_manifests(word)):
            return True
        try:
            return bool(read_policies([word]))
        except InputError:
            return False


class ExplainCommand(FilesCommand):
    def is_argument(self, word: str) -> bool:
        """A workload's manifests are often in a folder of its name, so a bare word is a name."""
        if word == STDIN or has_suffix(word, MANIFEST_SUFFIXES) or word.startswith(("/", ".")):
            return False
        return not ("/" in word and _is_folder_of_manifests(word))


def _is_folder_of_manifests(word: str) -> bool:
    return is_folder(word) and bool(list_folder(Path(word), MANIFEST_SUFFIXES))
