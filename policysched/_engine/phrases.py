"""The parts of a message that depend on who reads it. Pods that fail as one share the rest."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from policysched._engine.state.pending import PendingPod


class Phrase(NamedTuple):
    """One cause, as it is listed in a message."""

    plain: str  # what it says to every pod, at all times
    to: Callable[[PendingPod], str]


def reworded(message: str, phrases: Mapping[str, Phrase], word: Callable[[str], str]) -> str:
    if not phrases:
        return message
    known = "|".join(map(re.escape, sorted(phrases, key=len, reverse=True)))
    return re.sub(rf"(?:{known})(?=[,.](?: |$))", lambda found: word(found[0]), message)
