import asyncio
from collections import Counter

from policysched._live.writers.fair_queue import FairQueue


class Calls:
    """Jobs that hang until `finish` is set."""

    def __init__(self, width):
        self.queue = FairQueue(width)
        self.started = []
        self.finish = asyncio.Event()

    def put(self, namespace, count=1, priority=0):
        async def job():
            self.started.append((namespace, priority))
            await asyncio.sleep(0)
            await self.finish.wait()

        for _ in range(count):
            self.queue.put(namespace, job, priority)

    async def counts(self):
        for _ in range(10):
            await asyncio.sleep(0)
        return Counter(namespace for namespace, _ in self.started)


def play(scenario, width):
    async def main():
        calls = Calls(width)
        async with asyncio.timeout(30), asyncio.TaskGroup() as tasks:
            running = tasks.create_task(calls.queue.run())
            await scenario(calls)
            calls.finish.set()
            await calls.queue.drain()
            running.cancel()
        assert len(calls.queue) == 0
        return calls.started

    return asyncio.run(main())


def test_a_lone_namespace_gets_the_whole_width_and_no_more():
    async def scenario(calls):
        calls.put("a", 1000)
        assert await calls.counts() == {"a": 32}

    assert len(play(scenario, 32)) == 1000


def test_thirty_namespaces_that_hang_leave_a_slot_for_another():
    async def scenario(calls):
        for number in range(30):
            calls.put(f"hangs-{number}", 200)
            await calls.counts()
        async with calls.queue.slot("bystander"):
            assert len(await calls.counts()) == 30

    assert len(play(scenario, 32)) == 6000


def test_there_is_a_limit_over_all_namespaces():
    async def scenario(calls):
        for number in range(1000):
            calls.put(str(number), 2)
        assert (await calls.counts()).total() == 128

    assert len(play(scenario, 32)) == 2000


def test_namespaces_take_turns_when_there_are_more_of_them_than_slots():
    async def scenario(calls):
        for namespace in "abcdefgh":
            calls.put(namespace, 3)

    assert "".join(namespace for namespace, _ in play(scenario, 1)) == "abcdefgh" * 3


def test_a_higher_priority_overtakes_within_its_namespace():
    async def scenario(calls):
        calls.put("a", 3)
        await calls.counts()
        calls.put("a", priority=5)

    assert [priority for _, priority in play(scenario, 1)] == [0, 5, 0, 0]


def test_a_job_that_waits_to_run_again_holds_no_slot_and_is_not_finished():
    delays = [None, 0.05]

    async def scenario(calls):
        async def job():
            return delays.pop()

        calls.queue.put("a", job)
        calls.put("a")
        assert await calls.counts() == {"a": 1}
        assert len(calls.queue) == 2

    play(scenario, 1)
    assert delays == []


def test_a_caller_that_is_cancelled_while_it_waits_for_a_slot_leaks_none():
    async def scenario(calls):
        async def use_slot():
            async with calls.queue.slot("a"):
                calls.started.append(("cancelled", 0))

        calls.put("a")
        waiter = asyncio.create_task(use_slot())
        await calls.counts()
        waiter.cancel()
        calls.put("a")

    assert play(scenario, 1) == [("a", 0)] * 2


def test_a_namespace_is_draining_only_while_jobs_wait_behind_some_that_end():
    async def scenario(calls):
        async def quick():
            pass

        calls.put("hung", 3)
        calls.queue.put("busy", quick)
        calls.put("busy", 3)
        await calls.counts()
        draining = {each: calls.queue.is_draining(each, 60) for each in ("hung", "busy", "idle")}
        assert draining == {"hung": False, "busy": True, "idle": False}

    play(scenario, 1)
