"""What surrounds a place in a file, and which names can be seen from it.

The statement that is being typed is rarely in the syntax tree, so this reads it from the tokens.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from policysched._language.check.bundle import Analysis
from policysched._language.check.loops import LOOPS
from policysched._language.check.types import FUNCTIONS
from policysched._language.fields import ROOTS
from policysched._language.source import Span
from policysched._language.syntax import tree as syntax
from policysched._language.syntax.errors import RULE_WORDS
from policysched._language.syntax.file import end_of, start_of
from policysched._language.syntax.grammar import Token

_STATEMENT_WORDS = frozenset({"policy", "let", *RULE_WORDS})
_BRACES = ("LBRACE", "RBRACE")
_OPERAND_ENDS = ("NUMBER", "STRING", "RPAR", "RSQB", "END_TABLE", "IDENT", "RAW", "WAIT")
_DEPTHS = {"LPAR": 1, "LSQB": 1, "RPAR": -1, "RSQB": -1}
_NOTHING = Token("", "", Span("", 0, 0, 0, 0), -1)


@dataclass(frozen=True, slots=True)
class Defined:
    kind: Literal["let", "parameter", "loop variable"]
    span: Span  # of the name, where it is defined
    let: syntax.Let | None = None


class Cursor:
    """`token` is the word or string that the cursor touches, and `at` its index, or the next's."""

    def __init__(self, analysis: Analysis, file: str, line: int, column: int) -> None:
        self.analysis, self.file, self.place = analysis, analysis.files[file], (line, column)
        self.code = self.file.code
        self.at = bisect_left(self.code, self.place, key=start_of)
        self.token = None
        for at in (self.at, self.at - 1):
            token = self.get(at)
            if start_of(token) <= self.place <= end_of(token) and (
                is_word(token) or token.text.startswith('"') or token.kind in ("LABEL", "NUMBER")
            ):
                self.at, self.token = at, token
                break

    def get(self, at: int) -> Token:
        return self.code[at] if 0 <= at < len(self.code) else _NOTHING

    def is_in_comment(self) -> bool:
        tokens = self.file.tokens
        at = bisect_left(tokens, self.place, key=start_of) - 1
        return at >= 0 and tokens[at].kind == "COMMENT" and self.place <= end_of(tokens[at])

    @cached_property
    def block(self) -> syntax.Policy | syntax.Queue | None:
        """The policy or queue whose braces hold the cursor."""
        body = self.file.tree.body
        at = bisect_right(body, self.place, key=start_of) - 1
        if at < 0 or not isinstance(block := body[at], syntax.Policy | syntax.Queue):
            return None
        first = bisect_left(self.code, start_of(block), key=start_of)
        braces = [each.kind for each in self.code[first : self.at] if each.kind in _BRACES]
        return block if braces.count("LBRACE") > braces.count("RBRACE") else None

    @cached_property
    def start(self) -> int:
        """The index of the first token of the statement that the cursor may continue."""
        at = self.at
        while at > 0 and self.get(at - 1).kind not in _BRACES:
            at -= 1
            if self.starts_statement(at):
                break
        return at

    def starts_statement(self, at: int) -> bool:
        before, token, after = map(self.get, (at - 1, at, at + 1))
        # Unlike the other words, these are common names for a `let`.
        declares = token.text in ("pool", "reclaim") and not self.block
        has_name = after.kind in ("IDENT", "STRING") or at + 1 == self.at
        return (
            (token.text in _STATEMENT_WORDS or (declares and has_name))
            and "DOT" not in (before.kind, after.kind)
            and (before.span.line < token.span.line or before.kind in (*_OPERAND_ENDS, *_BRACES))
        )

    @cached_property
    def names(self) -> dict[str, Defined]:
        """Every name that the bundle defines and an expression here can use."""
        bodies = [file.tree.body for file in self.analysis.files.values()]
        lets = [let for body in reversed(bodies) for let in _lets(body) if let.is_exported]
        here = start_of(self.get(self.start)) if self.start < self.at else self.place
        own = _lets([*self.file.tree.body, *(self.block.body if self.block else ())])
        lets += [let for let in own if start_of(let) < here]
        found = {let.name.text: Defined("let", let.name.span, let) for let in lets}
        found |= {each.text: Defined("parameter", each.span) for each in self._parameters()}
        found |= {each.text: Defined("loop variable", each.span) for each in self._variables()}
        return found

    def definition(self) -> Defined | None:
        """What the word at the cursor names, be that a use or the definition itself."""
        if not self.token or (before := self.get(self.at - 1)).kind == "DOT":
            return None
        if before.kind == "LET":
            lets = _lets([*self.file.tree.body, *(self.block.body if self.block else ())])
            own = (let for let in lets if let.name.span == self.token.span)
            return next((Defined("let", let.name.span, let) for let in own), None)
        found, name = self.names.get(self.token.text), self.token.text
        is_call = self.get(self.at + 1).kind == "LPAR"
        if found and is_call and (name in FUNCTIONS or name in LOOPS or name == "domain"):
            # Only a function hides a built-in function.
            return found if found.let and found.let.parameters is not None else None
        return found

    def path_before(self, at: int) -> str | None:
        """The chain of names that ends just before the token `at`, as the registry spells it."""
        words: list[str] = []
        while is_word(word := self.get(at - 1)):
            if self.get(at - 2).kind != "DOT":
                root = self._root(word.text)
                return root and ".".join([root, *words])
            words, at = [word.text, *words], at - 2
        if (
            word.kind == "RPAR"
            and self.get(next(self.open_brackets(at - 1), 0) - 1).text == "domain"
        ):
            return ".".join(["domain", *words])
        return None

    def open_brackets(self, at: int) -> Iterator[int]:
        """The indexes of the brackets that are open before the token `at`, innermost first."""
        depth = 0
        for index in range(at - 1, self.start - 1, -1):
            depth += _DEPTHS.get(self.code[index].kind, 0)
            if depth > 0:
                depth = 0
                yield index

    def _root(self, word: str) -> str | None:
        if found := self.names.get(word):
            return None if found.let else "p"
        if word in ROOTS:
            return word
        # In `sum(p.`, the `for p` is yet to be typed.
        in_loop = any(self.get(at - 1).text in LOOPS for at in self.open_brackets(self.at))
        return "p" if in_loop else None

    def _parameters(self) -> Iterator[Token]:
        if self.get(self.start).kind == "LET" and self.get(self.start + 2).kind == "LPAR":
            at = self.start + 3
            while is_word(token := self.get(at)) or token.kind == "COMMA":
                if is_word(token):
                    yield token
                at += 1

    def _variables(self) -> Iterator[Token]:
        for opening in reversed(list(self.open_brackets(self.at))):
            function, depth = self.get(opening - 1).text, 0
            if function in ("count", "any") and self.get(opening + 2).kind == "IN":
                yield self.get(opening + 1)
            for at in range(opening, len(self.code) if function in LOOPS else 0):
                depth += _DEPTHS.get(self.code[at].kind, 0)
                if depth == 0 or self.starts_statement(at):
                    break
                if depth == 1 and self.code[at].kind == "FOR" and is_word(self.get(at + 1)):
                    yield self.get(at + 1)


def is_word(token: Token) -> bool:
    return token.text.isidentifier()


def _lets(body: Sequence[syntax.Node]) -> list[syntax.Let]:
    return [each for each in body if isinstance(each, syntax.Let)]
