import asyncio

from policysched._kube import StatusError
from policysched._kube.errors import NoAnswerError
from policysched._live.writers.outbox import Outbox
from policysched._live.writers.urgent import UrgentWork


def written_by(scenario, *, longest_delay=3600, errors=(), quiet_seconds=0.01):
    written, errors = [], list(errors)

    async def write(item):
        written.append(item)
        await asyncio.sleep(0)
        if errors:
            raise errors.pop(0)

    async def main():
        urgent = UrgentWork(quiet_seconds)
        outbox = Outbox("things", write, urgent, longest_delay=longest_delay, workers=4)
        workers = asyncio.create_task(outbox.run())
        await scenario(outbox, urgent, written)
        await asyncio.wait_for(outbox.drain(), 30)
        workers.cancel()

    asyncio.run(main())
    return written


async def let_workers_run():
    for _ in range(20):
        await asyncio.sleep(0)


def test_writes_give_way_to_urgent_work_and_only_the_latest_of_a_key_is_made():
    async def scenario(outbox, urgent, written):
        urgent.note_progress()
        outbox.put("a", "old")
        await let_workers_run()
        outbox.put("a", "new")
        assert written == []

    assert written_by(scenario, quiet_seconds=0.2) == ["new"]


def test_a_write_waits_no_longer_than_its_delay():
    async def scenario(outbox, urgent, written):
        urgent.note_progress()
        outbox.put("a", "due")

    assert written_by(scenario, longest_delay=0.01, quiet_seconds=3600) == ["due"]


def test_an_item_put_during_the_write_of_its_key_follows_it():
    async def scenario(outbox, urgent, written):
        outbox.put("a", "first")
        for _ in range(20):
            await asyncio.sleep(0)
            if written:
                break
        outbox.put("a", "second")

    assert written_by(scenario) == ["first", "second"]


def test_a_transient_failure_is_retried_and_a_refusal_is_not():
    async def scenario(outbox, urgent, written):
        outbox.put("a", "item")

    errors = [NoAnswerError("reset", sent=True), StatusError("", 500), StatusError("", 403)]
    assert written_by(scenario, errors=errors) == ["item"] * 3


def test_a_burst_loses_nothing():
    async def scenario(outbox, urgent, written):
        for number in range(20_000):
            outbox.put(number, number)

    assert written_by(scenario) == list(range(20_000))
