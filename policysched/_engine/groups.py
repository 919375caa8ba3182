"""An index in both directions between keys and their members."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Member = TypeVar("Member", bound=Hashable)


class Groups(Generic[Key, Member]):
    """Members keep the order in which they came. A key goes with its last member."""

    def __init__(self) -> None:
        self._members: dict[Key, dict[Member, None]] = {}
        self._keys: dict[Member, tuple[Key, ...]] = {}

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[Member]:
        return iter(self._keys)

    def __contains__(self, member: Member) -> bool:
        return member in self._keys

    def all_keys(self) -> list[Key]:
        return list(self._members)

    def keys_of(self, member: Member) -> tuple[Key, ...] | None:
        return self._keys.get(member)

    def members(self, key: Key) -> list[Member]:
        return list(self._members.get(key, ()))

    def size_of(self, key: Key) -> int:
        return len(self._members.get(key, ()))

    def add(self, member: Member, keys: Iterable[Key]) -> None:
        """For a member that is in no group."""
        own = self._keys[member] = tuple(dict.fromkeys(keys))
        for key in own:
            self._members.setdefault(key, {})[member] = None

    def discard(self, member: Member) -> None:
        for key in self._keys.pop(member, ()):
            del self._members[key][member]
            if not self._members[key]:
                del self._members[key]
