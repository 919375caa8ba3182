"""Compiles some of a folder's files by themselves, with the names that the others export."""

from collections.abc import Sequence
from pathlib import Path

from policysched._compiler import Bundle, compile_bundle
from policysched._files import POLICY_SUFFIX, list_folder, read_policies
from policysched._language import ErrorCode, check_bundle, only_lets

_UNDEFINED = (ErrorCode.UNKNOWN_NAME, ErrorCode.UNKNOWN_FUNCTION)


def compile_with_exports(paths: Sequence[str], folder: Path) -> Bundle:
    """The other files are read only if a name is wanted, as they need not form one bundle."""
    sources = dict(read_policies(paths))
    if any(each.code in _UNDEFINED for each in check_bundle(sources).diagnostics):
        own = {Path(name).resolve() for name in sources}
        for path in list_folder(folder, [POLICY_SUFFIX]):
            others = {} if path.resolve() in own else read_policies([str(path)])
            sources |= {name: lets for name in others if (lets := only_lets(name, others[name]))}
    return compile_bundle(sources)
