"""Lets a task sleep until a watch brings news of the objects that it names."""

import asyncio
from collections.abc import Mapping

from policysched._kube import Reflector

Subject = tuple[str, str]  # a kind and a key


class Signals:
    def __init__(self) -> None:
        self._waiters: dict[Subject, set[asyncio.Event]] = {}
        self.reflectors: Mapping[str, Reflector] = {}  # by kind

    def has_reached(self, kind: str, version: str) -> bool:
        return self.reflectors[kind].has_reached(version)

    async def news_of(self, *subjects: Subject) -> None:
        woken = asyncio.Event()
        for subject in subjects:
            self._waiters.setdefault(subject, set()).add(woken)
        try:
            await woken.wait()
        finally:
            for subject in set(subjects):
                self._waiters[subject].remove(woken)
                if not self._waiters[subject]:
                    del self._waiters[subject]

    def changed(self, kind: str, key: str) -> None:
        for woken in self._waiters.get((kind, key), ()):
            woken.set()

    def relisted(self, kind: str) -> None:
        for subject in self._waiters:
            if subject[0] == kind:
                self.changed(*subject)
