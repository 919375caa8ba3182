"""A tree of queues over the teams of a full cluster, with guarantees by pool.

Ten teams make a group, five groups a department, and four departments a division.
"""

import math
from collections import Counter, defaultdict

PRODUCT = "nvidia.com/gpu.product"
GPUS = 8  # of a node
_POOLS = (0, 0, 0, 0, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7)  # a sixteenth of the cluster each
_LEVELS = (("team", 1), ("group", 10), ("department", 50), ("division", 200))  # with their teams
_HELD = (3, 2)  # the nodes that a team has the use of, in its main pool and its second
_GUARANTEED = ((3, 2), (3, 1), (2, 2), (3, 0), (2, 1))  # likewise, for five kinds of team


def pools_of(team):
    """Its main pool, and its second."""
    return [f"model-{_POOLS[(team + step) % len(_POOLS)]}" for step in (0, 7)]


def pool_of(team, nth):
    """That of the nth of the five nodes which the team has the use of."""
    return pools_of(team)[(nth + team // 5) % sum(_HELD) >= _HELD[0]]


def guarantee_of(team):
    return _in_gpus(team, _GUARANTEED[team % len(_GUARANTEED)])


def policy(used):
    """`used` has each team's running GPUs, from which the limits are set.

    Beside its children's guarantees, a parent has a quarter of the nodes that they leave of those
    that they hold. One department in five is at its limit, and the other limits have room.
    """
    held, guaranteed, running = defaultdict(Counter), defaultdict(Counter), Counter()
    parents = {}  # children come first
    for depth, (_, size) in enumerate(_LEVELS):
        for team in range(0, len(used), size):
            name, *above = _path(team)[depth:]
            parents[name] = above[0] if above else None
    for team, gpus in enumerate(used):
        guaranteed[f"team-{team}"] = guarantee_of(team)
        for name in _path(team):
            held[name] += _in_gpus(team, _HELD)
            running[name] += gpus

    lines = [
        f'pool "model-{each}" when node.labels["{PRODUCT}"] == "model-{each}"'
        for each in sorted(set(_POOLS))
    ]
    for name, parent in parents.items():
        level, _, number = name.partition("-")
        own = guaranteed[name]
        if level != "team":
            own.update({p: gpus // GPUS // 4 * GPUS for p, gpus in (held[name] - own).items()})
        amounts = ", ".join(f'gpu {gpus} in "{pool}"' for pool, gpus in sorted((+own).items()))
        settings = [f"guarantee {amounts}", f"weight {1 + int(number) % 3}"]
        if level in ("department", "division"):
            headroom = 1 if level == "department" and int(number) % 5 == 4 else 1.25
            settings.append(f"limit gpu {math.ceil(max(running[name], own.total()) * headroom)}")
        if parent:
            settings.append(f'parent "{parent}"')
            guaranteed[parent] += own
        lines.append(f'queue "{name}" {{ {"  ".join(settings)} }}')
    return "\n".join([*lines, 'policy teams { queue by pod.namespaceLabels["team"] }\n'])


def _path(team):
    return [f"{level}-{team // size}" for level, size in _LEVELS]


def _in_gpus(team, nodes):
    return Counter({pool: count * GPUS for pool, count in zip(pools_of(team), nodes, strict=True)})
