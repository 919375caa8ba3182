"""The style: which tokens have a space between them, and where each kind of expression wraps."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from policysched._language.syntax import tree as syntax
from policysched._language.syntax.grammar import END, Token

_CHAINS = ({"or"}, {"and"}, {"+", "-"}, {"*", "/", "%"})
_OPENING, _CLOSING = ("LPAR", "LSQB", "TABLE"), ("RPAR", "RSQB", "END_TABLE")
_ATOMS = (syntax.Name, syntax.Number, syntax.String)


class Comment(NamedTuple):
    text: str
    newlines: int  # between it and whatever came before


@dataclass(slots=True)
class Word:
    kind: str
    text: str
    newlines: int
    comments: list[Comment] = field(default_factory=list)
    spaced: bool = True  # from the word before, when they share a line


class Words:
    """A file's tokens without trailing commas, and then one empty word for its last comments."""

    def __init__(self, tokens: Sequence[Token], file: syntax.File) -> None:
        self.all: list[Word] = []
        self._starts: dict[tuple[int, int], int] = {}
        self._ends: dict[tuple[int, int], int] = {}
        list_ends = {
            (rule.span.end_line, rule.span.end_column)
            for block in file.body
            if isinstance(block, syntax.Policy | syntax.Queue)
            for rule in block.body
            if isinstance(rule, syntax.Gang | syntax.Amounts)
        }
        code = [token for token in tokens if token.kind != "COMMENT"]
        following = iter([*(token.kind for token in code[1:]), END])
        comments: list[Comment] = []
        line = 0
        for token in tokens:
            newlines, line = token.span.line - line, token.span.line
            if token.kind == "COMMENT":
                comments.append(Comment(token.text.rstrip(), newlines))
                continue
            end, closes = (line, token.span.end_column), next(following) in _CLOSING
            if not (token.kind == "COMMA" and (closes or end in list_ends)):
                self._starts[line, token.span.column] = len(self.all)
                self.all.append(Word(token.kind, token.text, newlines, comments))
                comments = []
            self._ends[end] = len(self.all) - 1
        self.all.append(Word(END, "", 0, comments))

    def first(self, node: syntax.Node) -> int:
        return self._starts[node.span.line, node.span.column]

    def last(self, node: syntax.Node) -> int:
        return self._ends[node.span.end_line, node.span.end_column]

    def move_comments(self, gap: int, to: int) -> None:
        """From before the word `gap` to before its neighbour `to`, keeping their order."""
        early, late = self.all[min(gap, to)], self.all[max(gap, to)]
        self.all[to].comments, self.all[gap].comments = early.comments + late.comments, []

    def lift_comments(self, first: int, last: int) -> None:
        """From between these words, to lines of their own above the first."""
        head = self.all[first]
        for word in self.all[first + 1 : last + 1]:
            for comment in word.comments:
                head.comments.append(Comment(comment.text, max(head.newlines, 1)))
                head.newlines = 1
            word.comments = []


class Wrap(Enum):
    """How the lines of a group are indented once it is too long for one line."""

    CLAUSES = auto()  # by one level
    CHAIN = auto()  # by one level, and lines inside its first operand by more
    PAIR = auto()  # by one level; it wraps only if each half then fits on a line
    LEAD = auto()  # like PAIR, but what follows the group need not fit on its line
    ALIGNED = auto()  # not at all, since the brackets around it are already indented
    BRACKETS = auto()  # by one level, except for the closing bracket
    ITEMS = auto()  # like BRACKETS, with a trailing comma


@dataclass(frozen=True, slots=True)
class Group:
    """The words `first` to `last`: on one line, or with a new line before each of `breaks`."""

    wrap: Wrap
    first: int
    last: int
    breaks: Sequence[int]


class Groups:
    """Finds a file's groups, without recursion, since the parser takes any depth of nesting."""

    def __init__(self, words: Words, statements: Sequence[syntax.Node]) -> None:
        self.starting_at: dict[int, list[Group]] = defaultdict(list)  # outermost first
        self._words = words
        self._alone: set[syntax.Node] = set()
        for before, word in pairwise(words.all):
            touches = before.kind in (*_OPENING, "DOT") or word.kind in _CLOSING
            # `1.x` would be read as one number.
            is_member = word.kind == "DOT" and before.kind != "NUMBER"
            word.spaced = not (touches or is_member or word.kind in ("COMMA", "COLON"))
        pending = list(statements)
        while pending:
            pending += self._visit(pending.pop())

    def _visit(self, node: syntax.Node) -> Sequence[syntax.Node]:
        """Adds the node's groups, and returns its parts."""
        words = self._words
        first, last = words.first(node), words.last(node)
        match node:
            case syntax.Head(_, name, when):
                self._name(name)
                return [when] if when else []
            case syntax.QueueHead(_, name):
                self._name(name)
            case syntax.Amounts(_, _, amounts):
                self._add(Wrap.CLAUSES, first, last, self._starts(amounts[1:]))
                for pool in filter(None, (each.pool for each in amounts)):
                    self._name(pool)
            case syntax.Scalar(is_negative=True):
                self._join(last, last)
            case syntax.Parent(_, name):
                self._name(name)
            case syntax.Pool(_, name, when):
                self._name(name)
                self._hang(first, when)
                return [when]
            case syntax.Reclaim():
                words.lift_comments(first, last)
            case syntax.Let(value=syntax.Node() as value):
                equals = words.first(value) - 1
                words.lift_comments(first, words.last(node.name) + (node.parameters is not None))
                words.move_comments(equals, to=equals + 1)
                if node.parameters is not None:
                    self._brackets(self._opening(node.name), equals - 1, node.parameters)
                self._hang(first, value)
                return [value]
            case syntax.Rule(value=value, reason=reason):
                self._add(Wrap.CLAUSES, first, last, [words.first(reason) - 1] if reason else [])
                if node.label:
                    self._hang(first, value)
                return [value, reason] if reason else [value]
            case syntax.Gang(_, by, minimum, within):
                clauses = [part for part in (by, minimum, *within[:1]) if part]
                self._add(Wrap.CLAUSES, first, last, [words.first(c) - 1 for c in clauses[1:]])
                if within:
                    self._add(Wrap.CLAUSES, words.first(within[0]), last, self._starts(within[1:]))
                return [*clauses, *within[1:]]
            case syntax.Conditional():
                return self._conditional(node)
            case syntax.Binary():
                return self._binary(node)
            case syntax.Unary(_, operator, operand):
                words.all[first + 1].spaced = operator == "not"
                return [operand]
            case syntax.Member(_, owner):
                return [owner]
            case syntax.Parenthesised(_, inner):
                return self._brackets(first, last, [inner])
            case syntax.ListLiteral(_, items):
                self._add(Wrap.ITEMS, first, last, [*self._starts(items), last] if items else [])
                return items
            case syntax.TableLiteral(_, keys, values):
                self._add(Wrap.ITEMS, first, last, [*self._starts(keys), last])
                return values
            case syntax.Index(_, owner, key):
                return [owner, *self._brackets(self._opening(owner), last, [key])]
            case syntax.Call(_, function, arguments):
                return [function, *self._brackets(self._opening(function), last, arguments)]
            case syntax.Loop(_, function, value, variable, pods, condition):
                opening = self._opening(function)
                self._add(Wrap.BRACKETS, opening, last, [opening + 1, last])
                clauses = [part for part in (value and variable, condition) if part]
                keywords = [words.first(clause) - 1 for clause in clauses]
                self._add(Wrap.ALIGNED, opening + 1, last - 1, keywords)
                return [part for part in (function, value, pods, condition) if part]
        return []

    def _name(self, name: syntax.Node) -> None:
        """Keeps it in one piece, on the line of the keyword before it."""
        first, last = self._words.first(name), self._words.last(name)
        self._words.lift_comments(first - 1, last)
        self._join(first + 1, last)

    def _hang(self, first: int, value: syntax.Node) -> None:
        """Starts the value on a new line if that saves wrapping it, or its first operand."""
        start, operand = self._words.first(value), value
        self._add(Wrap.PAIR, first, self._words.last(value), [start])
        while isinstance(operand, syntax.Binary):
            operand = operand.left
        if operand is not value:
            self._add(Wrap.LEAD, first, self._words.last(operand), [start])

    def _conditional(self, node: syntax.Node) -> list[syntax.Node]:
        words, whole, branches = self._words, node, []
        while isinstance(node, syntax.Conditional):
            branches.append(node)
            node = node.otherwise
        self._chain(whole, [words.last(branch.then) + 1 for branch in branches])
        for branch in branches:
            then = words.first(branch.then) - 1
            self._add(Wrap.CLAUSES, words.first(branch), words.last(branch.then), [then])
        return [node, *(part for branch in branches for part in (branch.condition, branch.then))]

    def _binary(self, whole: syntax.Binary) -> list[syntax.Node]:
        words = self._words
        level, sides = _level(whole), [whole.left, whole.right]
        # The brackets wrap instead, as in `(...) / 3` and `x in [...]`.
        if isinstance(whole.right, syntax.ListLiteral | syntax.TableLiteral) or (
            isinstance(whole.left, syntax.Parenthesised) and isinstance(whole.right, syntax.Number)
        ):
            return sides
        if level is None:
            wrap = Wrap.CHAIN if any(map(_level, sides)) else Wrap.PAIR
            self._add(wrap, words.first(whole), words.last(whole), [words.last(whole.left) + 1])
            return sides
        node: syntax.Node = whole
        operands = []
        while isinstance(node, syntax.Binary) and node.operator in level:
            operands.append(node.right)
            node = node.left
        operators = [words.first(operand) - 1 for operand in reversed(operands)]
        for operator in operators:  # it moves to the next line, and leaves its comment behind
            words.move_comments(operator + 1, to=operator)
        self._chain(whole, operators)
        return [node, *operands]

    def _chain(self, node: syntax.Node, breaks: Sequence[int]) -> None:
        wrap = Wrap.ALIGNED if node in self._alone else Wrap.CHAIN
        self._add(wrap, self._words.first(node), self._words.last(node), breaks)

    def _brackets(
        self, first: int, last: int, parts: Sequence[syntax.Node]
    ) -> Sequence[syntax.Node]:
        if len(parts) > 1:
            self._add(Wrap.ITEMS, first, last, [*self._starts(parts), last])
        elif parts and not isinstance(parts[0], _ATOMS):
            self._alone.add(parts[0])
            self._add(Wrap.BRACKETS, first, last, [first + 1, last])
        return parts

    def _opening(self, owner: syntax.Node) -> int:
        bracket = self._words.last(owner) + 1
        self._join(bracket, bracket)
        return bracket

    def _starts(self, items: Sequence[syntax.Node]) -> list[int]:
        return [self._words.first(item) for item in items]

    def _join(self, first: int, last: int) -> None:
        for word in self._words.all[first : last + 1]:
            word.spaced = False

    def _add(self, wrap: Wrap, first: int, last: int, breaks: Sequence[int]) -> None:
        if breaks:
            self.starting_at[first].append(Group(wrap, first, last, breaks))


def _level(node: syntax.Node) -> set[str] | None:
    """The operators that form one chain with this node's."""
    operator = node.operator if isinstance(node, syntax.Binary) else None
    return next((level for level in _CHAINS if operator in level), None)
