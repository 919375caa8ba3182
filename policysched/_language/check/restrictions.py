"""What each place in a policy may not read."""

from dataclasses import dataclass

from policysched._language.checked import Aggregate, Expr, Field, Reads, children
from policysched._language.diagnostics import ErrorCode
from policysched._language.fields import FIELDS, POD_SETS


@dataclass(frozen=True, slots=True)
class Restriction:
    place: str
    forbidden: Reads
    advice: str
    code: ErrorCode = ErrorCode.NOT_READABLE_HERE


_BEYOND_THE_POD = ~(Reads.POD | Reads.CLOCK | Reads.NAMESPACES)

WHEN = Restriction(
    "`when`", _BEYOND_THE_POD, "`when` reads only `pod` and `now`; move this test into a `filter`"
)
GANG = Restriction("a `gang` rule", _BEYOND_THE_POD, "a `gang` rule reads only `pod` and `now`")
ORDER = Restriction(
    "`order`",
    Reads.NODE,
    "`order` ranks waiting pods, before any node is chosen; `prefer` and `score` rank nodes",
)
KEY = Restriction("a key", Reads.NODE, "a key must be the same for every node")
NESTING = Restriction(
    "the inside of `count` or `sum`",
    Reads.PLACED_PODS,
    "`count` and `sum` do not nest, not even through a `let`",
    ErrorCode.NESTED_AGGREGATE,
)
LOOP = Restriction(
    "the inside of `count` or `sum`",
    Reads.NODE,
    'choose the pods with `node.pods` or `domain("key").pods`, or read `p.node.labels["key"]`',
)
# Under preemption `cluster.requested` differs from node to node.
LOOP_USAGE = Restriction(
    "the inside of `count` or `sum`", Reads.USAGE, "read `cluster.requested` outside the brackets"
)


def first_read(expr: Expr, forbidden: Reads) -> str:
    """The name, somewhere in `expr`, that makes it read something `forbidden`."""
    while True:
        match expr:
            case Field(path) if FIELDS[path].reads & forbidden:
                return path
            case Aggregate(over) if POD_SETS[over] & forbidden:
                return "domain(...).pods" if over == "domain" else f"{over}.pods"
        expr = next(child for child in children(expr) if child.reads & forbidden)
