"""Policies from disk, read again when the files change."""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from policysched._compiler import Bundle
from policysched._files import POLICY_SUFFIX, InputError, list_folder, read_policies
from policysched._live.reload.cluster_check import Findings
from policysched._live.reload.loading import LoadFailure, describe_fallback, load, log_accepted
from policysched._live.server.metrics import Metrics

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
_Stamps = list[tuple[str, int, int, int]]


class DiskPolicies:
    def __init__(
        self, paths: Sequence[str], first: Bundle, use: Callable[[Bundle], None], metrics: Metrics
    ) -> None:
        self.problem = ""  # there is always a bundle
        self._metrics = metrics
        self._paths = paths
        self._origin = ", ".join(paths)
        self._in_force = first
        self._use = use

    async def run(self) -> None:
        self._use(self._in_force)
        log_accepted(self._origin, self._in_force)
        if not all(map(_can_be_read_twice, self._paths)):
            return
        loaded = previous = None
        refusal: LoadFailure | None = None
        while True:
            stamps = await asyncio.to_thread(_stamps, self._paths)
            # Only files that have stood still for a whole poll: an editor saves in steps.
            if stamps == previous and stamps != loaded:
                loaded = stamps
                earlier, refusal = refusal, await self._reload()
                self._metrics.reloaded(accepted=refusal is None)
                if refusal and refusal != earlier:
                    result = describe_fallback(self._in_force)
                    log.error("refused %s: %s; %s", self._origin, refusal, result)
            previous = stamps
            await asyncio.sleep(_POLL_SECONDS)

    def lead(self) -> None:
        """Every instance reads its own files."""

    def report_unavailable(self, kinds: Mapping[str, str]) -> None:
        """There is no ConfigMap to report them in."""

    def report_missing_load(self, fields: Mapping[str, str]) -> None:
        """There is no ConfigMap to report them in."""

    def report_findings(self, findings: Findings) -> None:
        """There is no ConfigMap to report them in."""

    async def drain(self) -> None:
        """Nothing is ever written."""

    async def _reload(self) -> LoadFailure | None:
        try:
            sources = await asyncio.to_thread(read_policies, self._paths)
        except InputError as error:
            return LoadFailure(str(error))
        if sources == self._in_force.sources:
            return None
        outcome = load(sources)
        if isinstance(outcome, LoadFailure):
            return outcome
        self._in_force = outcome
        self._use(outcome)
        log_accepted(self._origin, outcome)
        return None


def _can_be_read_twice(path: str) -> bool:
    return not (path == "-" or Path(path).is_fifo() or Path(path).is_char_device())


def _stamps(paths: Sequence[str]) -> _Stamps:
    """Follows links, as a mounted ConfigMap changes by having one swapped."""
    stamps = []
    for root in map(Path, paths):
        files = [root]
        with suppress(InputError):  # reading the files will report the error
            files += list_folder(root, [POLICY_SUFFIX])
        for file in files:
            with suppress(OSError):
                status = file.stat()
                stamps.append((file.name, status.st_ino, status.st_size, status.st_ctime_ns))
    return stamps
