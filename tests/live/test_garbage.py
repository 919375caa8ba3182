import asyncio
import gc

from policysched._live import garbage


def test_objects_that_only_replace_others_do_not_pile_up_unscanned(monkeypatch):
    monkeypatch.setattr(garbage, "_SECONDS_BETWEEN_COLLECTIONS", 0)
    thresholds, cache = gc.get_threshold(), [[each] for each in range(5000)]

    async def unscanned_after_updates():
        collecting = asyncio.create_task(garbage.collect_in_small_steps())
        for index in range(len(cache)):
            cache[index] = [index]
            if index % 500 == 0:
                await asyncio.sleep(0)
        collecting.cancel()
        return len(gc.get_objects(0)) + len(gc.get_objects(1))

    try:
        assert asyncio.run(unscanned_after_updates()) < 1500
    finally:
        gc.unfreeze()
        gc.set_threshold(*thresholds)
