"""The tokens that the formatter prints, each with the comments that stand before it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from policysched._language.syntax import tree as syntax
from policysched._language.syntax.grammar import END, Token


class Remark(NamedTuple):
    text: str
    newlines: int  # between it and whatever came before


@dataclass(slots=True)
class Word:
    kind: str
    text: str
    newlines: int
    remarks: list[Remark] = field(default_factory=list)
    spaced: bool = True  # from the word before, when they share a line


class Words:
    """A file's tokens without trailing commas, and then one empty word for its last comments."""

    def __init__(self, tokens: Sequence[Token], file: syntax.File) -> None:
        self.all: list[Word] = []
        self._starts: dict[tuple[int, int], int] = {}
        self._ends: dict[tuple[int, int], int] = {}
        gang_ends = {
            (rule.span.end_line, rule.span.end_column)
            for policy in file.body
            if isinstance(policy, syntax.Policy)
            for rule in policy.body
            if isinstance(rule, syntax.Gang)
        }
        code = [token for token in tokens if token.kind != "COMMENT"]
        following = iter([*(token.kind for token in code[1:]), END])
        remarks: list[Remark] = []
        line = 0
        for token in tokens:
            newlines, line = token.span.line - line, token.span.line
            if token.kind == "COMMENT":
                remarks.append(Remark(token.text.rstrip(), newlines))
                continue
            end, closes = (line, token.span.end_column), next(following) in ("RPAR", "RSQB")
            if not (token.kind == "COMMA" and (closes or end in gang_ends)):
                self._starts[line, token.span.column] = len(self.all)
                self.all.append(Word(token.kind, token.text, newlines, remarks))
                remarks = []
            self._ends[end] = len(self.all) - 1
        self.all.append(Word(END, "", 0, remarks))

    def first(self, node: syntax.Node) -> int:
        return self._starts[node.span.line, node.span.column]

    def last(self, node: syntax.Node) -> int:
        return self._ends[node.span.end_line, node.span.end_column]

    def move_remarks(self, gap: int, to: int) -> None:
        """From before the word `gap` to before its neighbour `to`, keeping their order."""
        early, late = self.all[min(gap, to)], self.all[max(gap, to)]
        self.all[to].remarks, self.all[gap].remarks = early.remarks + late.remarks, []
