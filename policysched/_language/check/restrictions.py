"""What each place in a policy may not read."""

from collections.abc import Collection
from dataclasses import dataclass

from policysched._language.checked import (
    RUNNING_KINDS,
    Aggregate,
    Apply,
    Expr,
    Field,
    Reads,
    children,
    walk,
)
from policysched._language.diagnostics import ErrorCode
from policysched._language.fields import FIELDS, POD_SETS


@dataclass(frozen=True, slots=True)
class Restriction:
    place: str
    forbidden: Reads
    advice: str
    code: ErrorCode = ErrorCode.NOT_READABLE_HERE
    fields: Collection[str] = ()  # also forbidden, although what they read is not

    def first_breach(self, expr: Expr) -> str | None:
        """A name in `expr` that this place may not read."""
        if expr.reads & self.forbidden:
            return _first_read(expr, self.forbidden)
        parts = walk(expr) if self.fields else ()
        return next((name for each in parts if (name := _name_of(each)) in self.fields), None)


_BEYOND_THE_POD = ~(Reads.POD | Reads.CLOCK | Reads.NAMESPACES)
_RUNTIME = ("pod.runtime",)
_OWN_READS = {"age": Reads.CLOCK, "domain": Reads.NODE | Reads.ALL_NODES}
_NOW = (*(path for path in FIELDS if path.startswith("now.")), "age(...)")
_OF_NODE_OR_GANG = frozenset(path for path in FIELDS if path.startswith(("node.", "gang.")))
_OF_A_VICTIM = (
    Reads.QUEUE | Reads.NODE | Reads.LOAD | Reads.GANG | Reads.RUNNING_GANG | Reads.PREEMPTOR
)
_WHEN_ADVICE = "`when` reads only `pod`, `queue` and `now`; move this test into a `filter`"

WHEN = Restriction("`when`", _BEYOND_THE_POD & ~Reads.QUEUE, _WHEN_ADVICE)
# A pod's standing and runtime follow from its gang, queue and time limit, so cannot decide them.
WHEN_OF_GROUPING = Restriction(
    "the `when` of a policy with `gang`, `subgroup`, `role`, `queue by` or `runsFor`",
    Reads.QUEUE,
    "those rules are settled before the pod's queue and node; give them a policy of their own",
    fields=_RUNTIME,
)
GANGS = {
    kind: Restriction(
        f"a `{kind}` rule",
        _BEYOND_THE_POD,
        f"a `{kind}` rule reads only `pod` and `now`, and not the pod's queue or runtime",
        fields=_RUNTIME,
    )
    for kind in ("gang", "subgroup", "role")
}
QUEUE_BY, RUNS_FOR = (
    Restriction(
        rule,
        _BEYOND_THE_POD,
        f"{rule} reads only `pod`, and not `pod.borrowing` or `pod.runtime`",
        fields=_RUNTIME + _NOW,
    )
    for rule in ("`queue by`", "`runsFor`")
)
RUNNING = {
    kind: Restriction(
        f"`{kind}`",
        _BEYOND_THE_POD & ~_OF_A_VICTIM,
        f"`{kind}` is about one running pod, and reads only `pod`, `queue`, `now`, `gang.runtime` "
        "and `node`, without the node's `pods`, `requested`, `free` and `usage`",
        fields=("gang.size", "gang.minAvailable", "gang.requests"),
    )
    for kind in RUNNING_KINDS
}
# Each of these holds everywhere but in the rules beside it.
ONLY_FOR = (
    (
        Restriction(
            "this part of the bundle",
            Reads.RUNNING_GANG,
            "only `protect`, `evict`, `movable` and `expel` can, which are about a running pod",
        ),
        RUNNING_KINDS,
    ),
    (
        Restriction(
            "this part of the bundle",
            Reads.PREEMPTOR,
            "only `protect` can, since it is asked again for each job that wants the room",
        ),
        ("protect",),
    ),
)
POOL = Restriction(
    "a pool's test",
    ~Reads.NODE,
    "it reads only `node.name` and `node.labels`",
    fields=_OF_NODE_OR_GANG - {"node.name", "node.labels"},
)
ORDER = Restriction(
    "`order`",
    Reads.NODE,
    "`order` ranks waiting pods, before any node is chosen; `prefer` and `score` rank nodes",
)
REASON = Restriction("a `reason`", Reads.NODE, "one reason stands for all the nodes that fail")
KEY = Restriction("a key", Reads.NODE, "a key must be the same for every node")
NESTING = Restriction(
    "the inside of a loop over pods",
    Reads.PLACED_PODS,
    "loops over pods do not nest, not even through a `let`",
    ErrorCode.NESTED_AGGREGATE,
)
LOOP = Restriction(
    "the inside of a loop over pods",
    Reads.NODE,
    'choose the pods with `node.pods` or `domain("key").pods`, or read `p.node.labels["key"]`',
)
LOOP_DEVICE = Restriction(
    "the inside of a loop over pods",
    Reads.DEVICE | Reads.PLACEMENT,
    "read it outside the brackets; `p.devices[class]` is how many devices another pod has",
)
# Under preemption `cluster.requested` differs from node to node.
LOOP_USAGE = Restriction(
    "the inside of a loop over pods", Reads.USAGE, "read `cluster.requested` outside the brackets"
)


IN_A_LOOP = (LOOP_DEVICE, LOOP_USAGE, LOOP)


def _name_of(expr: Expr) -> str | None:
    if isinstance(expr, Apply):
        return f"{expr.name}(...)"
    return expr.path if isinstance(expr, Field) else None


def _first_read(expr: Expr, forbidden: Reads) -> str:
    """The name, somewhere in `expr`, that makes it read something `forbidden`."""
    while True:
        match expr:
            case Field(path) if FIELDS[path].reads & forbidden:
                return path
            case Apply(name) if _OWN_READS.get(name, Reads.NOTHING) & forbidden:
                return f"{name}(...)"
            case Aggregate(over) if POD_SETS[over] & forbidden:
                return "domain(...).pods" if over == "domain" else f"{over}.pods"
        expr = next(child for child in children(expr) if child.reads & forbidden)
