"""The syntax tree: a file as it was written, with its parentheses, spellings and comments."""

from dataclasses import dataclass

from policysched._language.checked import GangKind, RuleKind
from policysched._language.source import Span


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    span: Span


@dataclass(frozen=True, slots=True, eq=False)
class Name(Node):
    text: str


@dataclass(frozen=True, slots=True, eq=False)
class Number(Node):
    text: str  # with its unit


@dataclass(frozen=True, slots=True, eq=False)
class String(Node):
    text: str  # with its quotes and escapes


@dataclass(frozen=True, slots=True, eq=False)
class ListLiteral(Node):
    items: tuple[Node, ...]


@dataclass(frozen=True, slots=True, eq=False)
class TableLiteral(Node):
    keys: tuple[String, ...]
    values: tuple[Node, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Parenthesised(Node):
    inner: Node


@dataclass(frozen=True, slots=True, eq=False)
class Member(Node):
    owner: Node
    name: Name


@dataclass(frozen=True, slots=True, eq=False)
class Index(Node):
    owner: Node
    key: Node


@dataclass(frozen=True, slots=True, eq=False)
class Call(Node):
    function: Node
    arguments: tuple[Node, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Loop(Node):
    """`function(value for variable in pods if condition)`. `count` and `any` have no value."""

    function: Node
    value: Node | None
    variable: Name
    pods: Node
    condition: Node | None


@dataclass(frozen=True, slots=True, eq=False)
class Unary(Node):
    operator: str
    operand: Node


@dataclass(frozen=True, slots=True, eq=False)
class Binary(Node):
    operator: str
    left: Node
    right: Node


@dataclass(frozen=True, slots=True, eq=False)
class Conditional(Node):
    condition: Node
    then: Node
    otherwise: Node


@dataclass(frozen=True, slots=True, eq=False)
class Version(Node):
    number: Number


@dataclass(frozen=True, slots=True, eq=False)
class Let(Node):
    name: Name
    value: Node | None  # None after a syntax error
    parameters: tuple[Name, ...] | None = None  # None unless it is a function
    is_exported: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class Rule(Node):
    kind: RuleKind
    label: Name | None
    value: Node
    reason: Node | None = None
    raw: bool = False
    weights: tuple[Number, ...] = ()
    waits: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class Gang(Node):
    by: Node | None
    min_available: Node | None
    within: tuple[Node, ...]
    kind: GangKind = "gang"


@dataclass(frozen=True, slots=True, eq=False)
class Head(Node):
    name: Name
    when: Node | None


@dataclass(frozen=True, slots=True, eq=False)
class Policy(Node):
    head: Head | None  # None after a syntax error
    body: tuple[Let | Rule | Gang, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Amount(Node):
    resource: Name | String
    value: Number
    pool: Name | String | None


@dataclass(frozen=True, slots=True, eq=False)
class Amounts(Node):
    keyword: str  # `guarantee`, `limit` or `keep`
    amounts: tuple[Amount, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Scalar(Node):
    keyword: str  # `weight`, `halfLife` or `priority`
    value: Number
    is_negative: bool


@dataclass(frozen=True, slots=True, eq=False)
class Parent(Node):
    name: Name | String


Setting = Amounts | Scalar | Parent


@dataclass(frozen=True, slots=True, eq=False)
class QueueHead(Node):
    name: Name | String


@dataclass(frozen=True, slots=True, eq=False)
class Queue(Node):
    head: QueueHead | None  # None after a syntax error
    body: tuple[Setting, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Pool(Node):
    name: Name | String
    when: Node


@dataclass(frozen=True, slots=True, eq=False)
class Reclaim(Node):
    """`reclaim fairShare`."""


TopLevel = Let | Policy | Queue | Pool | Reclaim


@dataclass(frozen=True, slots=True, eq=False)
class Comment(Node):
    text: str  # with its `#`


@dataclass(frozen=True, slots=True)
class File:
    version: Version | None
    body: tuple[TopLevel, ...]
    comments: tuple[Comment, ...]
