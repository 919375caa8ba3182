"""Lets a task sleep until a watch brings news of the objects that it names."""

import asyncio

Subject = tuple[str, str]  # a kind and a key


class Signals:
    def __init__(self) -> None:
        self._sleepers: dict[Subject, set[asyncio.Event]] = {}

    async def news_of(self, *subjects: Subject) -> None:
        woken = asyncio.Event()
        for subject in subjects:
            self._sleepers.setdefault(subject, set()).add(woken)
        try:
            await woken.wait()
        finally:
            for subject in set(subjects):
                self._sleepers[subject].remove(woken)
                if not self._sleepers[subject]:
                    del self._sleepers[subject]

    def changed(self, kind: str, key: str) -> None:
        for woken in self._sleepers.get((kind, key), ()):
            woken.set()

    def relisted(self, kind: str) -> None:
        for subject in self._sleepers:
            if subject[0] == kind:
                self.changed(*subject)
