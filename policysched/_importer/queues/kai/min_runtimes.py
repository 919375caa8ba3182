"""KAI's minimum runtimes, which a queue passes down its tree, as `protect` rules."""

from collections import defaultdict
from collections.abc import Iterator

from policysched._importer.queues.rules import one_of
from policysched._importer.settings import Setting
from policysched._language import Type, as_text, parse_duration


def min_runtime_rules(paths: dict[str, list[str]], objects: dict[str, Setting]) -> Iterator[str]:
    """`paths` lead from each leaf to the top."""
    preempt, reclaim = (
        {name: _duration(root["spec"][key]) for name, root in objects.items()}
        for key in ("preemptMinRuntime", "reclaimMinRuntime")
    )
    victims: dict[tuple[str, str], list[str]] = defaultdict(list)
    for leaf, path in paths.items():
        if time := next(filter(None, map(preempt.get, path)), None):
            victims["same_queue", time].append(leaf)
        # Against another queue, the search upwards starts just beneath the ancestor they share.
        rivals: dict[str | None, list[str]] = defaultdict(list)
        for other, others_path in paths.items():
            apart = sum(each not in others_path for each in path)
            start = path[max(apart - 1, 0) :]
            rivals[next(filter(None, map(reclaim.get, start)), None)].append(other)
        for time, names in rivals.items():
            if time and names != [leaf]:
                whose = f" and {one_of('preemptor.queue', names)}" if len(rivals) > 1 else ""
                victims[f"other_queue{whose}", time].append(leaf)
    timed = [(*key, names) for key, names in victims.items() if key[1] != "0s"]
    for number, (against, time, names) in enumerate(timed, 1):
        yield (
            f"protect min-runtime-{number}: {one_of('queue.name', names)} and {against}"
            f" and gang.runtime < {time}"
        )


def _duration(setting: Setting) -> str | None:
    if not setting:
        return None
    if (seconds := parse_duration(setting.text())) is None or seconds < 0:
        raise setting.error(f'must be a duration such as "90s" or "1h30m", not "{setting.value}"')
    return as_text(round(seconds * 1000), Type.DURATION)
