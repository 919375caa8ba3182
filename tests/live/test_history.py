"""What the history keeps, and which bundle a rollback chooses when it is asked by name."""

import base64
import random

import pytest

from policysched._files import InputError
from policysched._kube import ConfigMap, ConfigMapMetadata
from policysched._live.reload.history import (
    ANNOTATION,
    Revision,
    read_history,
    store_history,
    with_newest,
)
from policysched._live.reload.rollback import _named


def stored(*bundles):
    """The copy after these came into force in turn."""
    history = []
    for minute, files in enumerate(bundles):
        history = with_newest(history, Revision.of(files, f"2025-01-01T00:{minute:02}:00Z"))
    metadata = ConfigMapMetadata("ns", "active", annotations={"policysched.io/format": "1"})
    copy = ConfigMap(metadata, bundles[-1])
    store_history(copy, history)
    return copy


def kept(copy):
    return [each.files() for each in read_history(copy)[0]]


def small(number):
    return {"a.pol": f"# é {number}\n"}


def test_the_last_ten_are_kept_and_one_that_returns_moves_to_the_front():
    copy = stored(*map(small, [*range(12), 7]))
    assert kept(copy) == [small(n) for n in (7, 11, 10, 9, 8, 6, 5, 4, 3, 2)]
    assert read_history(copy)[0][0].since == "2025-01-01T00:12:00Z"


def test_the_oldest_are_dropped_until_the_rest_fit():
    noise = [{"a.pol": random.Random(n).randbytes(230_000).hex()} for n in range(4)]
    copy = stored(small(0), *noise)
    assert kept(copy) == [noise[3], noise[2], noise[1]]
    assert 460_000 + sum(len(base64.b64decode(e)) for e in copy.binary_data.values()) <= 2**20

    full = {"a.pol": "é" * 2**19}
    assert kept(stored(small(0), full)) == [full]


@pytest.mark.parametrize("damage", ["missing", "cut", "swapped"])
def test_a_damaged_bundle_loses_only_itself(damage):
    copy = stored(small(0), small(1), small(2))
    (key, text), (_, other) = copy.binary_data.items()
    del copy.binary_data[key]
    if damage != "missing":
        copy.binary_data[key] = text[:20] if damage == "cut" else other
    assert kept(copy) == [small(2), None, small(0)]


@pytest.mark.parametrize(
    ("index", "cause"),
    [
        ("{", "is damaged"),
        ('{"version": 1, "bundles": [{"hash": "a/b", "since": null}]}', "is damaged"),
        ('{"version": 2}', "has version 2"),
    ],
)
def test_an_unreadable_list_leaves_the_bundle_in_force(index, cause):
    copy = stored(small(0), small(1))
    copy.metadata.annotations[ANNOTATION] = index
    assert kept(copy) == [small(1)]
    assert cause in read_history(copy)[1]


def test_a_prefix_must_name_exactly_one_bundle():
    history = [Revision(name, None, b"") for name in ("ab1", "ab2", "c")]
    assert _named(history, "AB2", "") is history[1]
    with pytest.raises(InputError, match=r"several bundles: ab1, ab2$"):
        _named(history, "ab", "")
    for prefix in ("", "b"):
        with pytest.raises(InputError, match=r"no bundle .*; it has ab1, ab2, c$"):
            _named(history, prefix, "")
