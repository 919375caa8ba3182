"""What the ConfigMap `NAME-usage` holds."""

from datetime import UTC, datetime, timedelta

import pytest

from policysched._kube import ConfigMap, ConfigMapMetadata
from policysched._live.usage.stored import (
    DamagedError,
    UnknownFormatError,
    build_configmap,
    combined,
    entries_in,
)

NOW = datetime(2026, 1, 1, tzinfo=UTC)
PLACE = ConfigMapMetadata("policysched", "policysched-policies-usage")
MIB = 2**20


def written(before, names, means, at=NOW):
    return build_configmap(PLACE, entries_in(before), names.split(), means, at)


def holding(text, version="1"):
    metadata = ConfigMapMetadata("a", "b", annotations={"policysched.io/format": version})
    return ConfigMap(metadata, {"usage.json": text})


def test_the_first_format_is_read():
    text = '[{"schedulerNames":["s"],"at":"2026-01-01T00:00:00Z","queues":{"a":{"cpu":1500.5}}}]'
    assert combined(entries_in(holding(text))) == ({"a": {"cpu": 1500.5}}, NOW.timestamp())


def test_shards_keep_their_own_entries_and_a_reader_adds_them_up():
    stored = written(None, "gpu", {"a": {"gpu": 1e-9, "cpu": 1.0}})
    stored = written(stored, "cpu", {"a": {"cpu": 7.0}})
    stored = written(stored, "batch cpu", {"a": {"cpu": 2.0, "gpu": 0.0}})
    assert [each.scheduler_names for each in entries_in(stored)] == [["gpu"], ["batch", "cpu"]]
    assert combined(entries_in(stored)).means == {"a": {"gpu": 1e-9, "cpu": 3.0}}


def test_a_shard_that_has_stopped_is_first_left_out_of_the_sum_and_later_dropped():
    stored = written(None, "old", {"a": {"cpu": 1.0}})
    stored = written(stored, "new", {"a": {"cpu": 2.0}}, NOW + timedelta(days=1))
    assert (len(entries_in(stored)), combined(entries_in(stored)).means) == (2, {"a": {"cpu": 2}})
    assert len(entries_in(written(stored, "new", {}, NOW + timedelta(days=31)))) == 1


def test_the_heaviest_of_too_many_queues_are_kept_and_shards_come_to_share_the_room():
    means = {f"{'é' * 100}-{i}": {"cpu": i + 1.0} for i in range(6000)} | {"gpus": {"gpu": 0.5}}
    stored = None
    for name in ("one", "two", "one", "two"):
        stored = written(stored, name, means)
        assert len(stored.data["usage.json"].encode()) < MIB
    one, two = entries_in(stored)
    assert one.queues == two.queues
    assert 2000 < len(one.queues) < len(means)
    assert set(one.queues) == set(list(means)[-len(one.queues) :])


@pytest.mark.parametrize(
    "text",
    [
        "",
        "{}",
        '[{"schedulerNames":[],"at":"2026-01-01T00:00:00","queues":{}}]',
        '[{"schedulerNames":[],"at":"2026-01-01T00:00:00Z","queues":{"a":{"cpu":-1}}}]',
        '[{"schedulerNames":[],"at":"2026-01-01T00:00:00Z","queues":{"a":{"cpu":1e308}}}]',
    ],
)
def test_damage_is_named(text):
    with pytest.raises(DamagedError, match=r"its usage\.json is damaged: \w"):
        entries_in(holding(text))


def test_a_later_format_is_not_read():
    with pytest.raises(UnknownFormatError, match="is '2', and this version reads '1'"):
        entries_in(holding("[]", "2"))
