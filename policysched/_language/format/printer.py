"""Policy text in its one canonical style.

The words are printed in their order and spelling. Only white space and trailing commas change, so
the meaning cannot.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate, pairwise

from policysched._language.diagnostics import Diagnostic, GaveUpError, Report
from policysched._language.format.layout import Group, Groups, Words, Wrap
from policysched._language.syntax import tree as syntax
from policysched._language.syntax.errors import RULE_WORDS, SOFT_RULE_WORDS
from policysched._language.syntax.grammar import mark_tables, tokenize
from policysched._language.syntax.parse import parse_file

WIDTH = 100
_STEP = 2
_DEEPEST_INDENT = 60  # beyond it, wrapping gains no room and output would grow quadratically
_STATEMENT_WORDS = frozenset({"let", "policy", *RULE_WORDS}) - {"queue", "role", *SOFT_RULE_WORDS}


class UnparsableError(Exception):
    def __init__(self, diagnostics: Sequence[Diagnostic]) -> None:
        self.diagnostics = diagnostics


def format_policy(name: str, text: str) -> str:
    """Raises UnparsableError for a syntax error. Names and types are not checked."""
    tokens = mark_tables(list(tokenize(name, text)))
    report = Report()
    with suppress(GaveUpError):
        file = parse_file(tokens, report)
    if report.errors:
        raise UnparsableError(report.errors)
    return _Printer(Words(tokens, file), file).text()


class _Printer:
    def __init__(self, words: Words, file: syntax.File) -> None:
        self._words = words.all
        self._statements = {len(words.all) - 1: 0}  # the indent of each word that starts one
        self._heads: set[int] = set()
        self._one_line_ends: set[int] = set()  # the first and last words of each queue on one line
        statements: list[syntax.Node] = []
        blocks: list[syntax.Policy | syntax.Queue] = []
        for node in filter(None, (file.version, *file.body)):
            self._statements[words.first(node)] = 0
            if isinstance(node, syntax.Policy | syntax.Queue):
                blocks.append(node)
                statements += filter(None, (node.head, *node.body))
            else:
                statements.append(node)
        self._groups = Groups(words, statements).starting_at
        for block in blocks:
            self._lay_out(block, words)
        self._pinned = self._mistakable_for_statements()
        for at, word in enumerate(words.all):
            if word.kind == "COMMA":
                words.move_comments(at, to=at + 1)
        self._offsets = [0, *accumulate(len(word.text) + word.spaced for word in words.all)]
        self._comments_up_to = list(accumulate(len(word.comments) for word in words.all))
        self._breaks = dict(self._statements)
        self._commas: set[int] = set()
        self._lines: list[str] = []
        self._line: list[str] = []
        self._column = 0
        self._base = 0  # the indent that a group starting here wraps from
        self._margin = 0  # the indent after a comment that stands where nothing wraps

    def text(self) -> str:
        for at, word in enumerate(self._words):
            if word.comments or at in self._breaks:
                self._start_line(at)
            elif word.spaced:
                self._write(" ")
            for group in self._groups.get(at, ()):
                if self._must_wrap(group):
                    self._wrap(group)
            self._write(word.text + "," * (at in self._commas))
        return "".join(f"{line}\n" for line in self._lines)

    def _lay_out(self, block: syntax.Policy | syntax.Queue, words: Words) -> None:
        first, last = words.first(block), words.last(block)
        words.all[last].spaced = bool(block.body)
        inside = words.first(block.body[0]) if block.body else last
        words.move_comments(inside - 1, to=inside)
        if isinstance(block, syntax.Queue):
            set_apart = [words.all[words.first(setting)] for setting in block.body[1:]]
            rest = words.all[first + 1 : last + 1]
            width = len("queue") + sum(len(word.text) + word.spaced for word in rest)
            if width + len(set_apart) <= WIDTH and not any(word.comments for word in rest):
                self._one_line_ends |= {first, last}
                for word in set_apart:
                    word.text = f" {word.text}"
                return
        self._heads.add(first)
        self._statements |= {words.first(statement): _STEP for statement in block.body}
        if block.body or words.all[last].comments:
            self._statements[last] = 0

    def _mistakable_for_statements(self) -> set[int]:
        """An undefined name such as `score` is a syntax error once it starts a line."""
        pairs = list(pairwise(self._words))
        defined = {word.text for before, word in pairs if before.kind in ("LET", "FOR", "LPAR")}
        undefined = _STATEMENT_WORDS - defined
        return {
            at
            for at, (word, after) in enumerate(pairs)
            if word.text in undefined and after.text != "."
        }

    def _must_wrap(self, group: Group) -> bool:
        if self._base > _DEEPEST_INDENT:
            return False
        has_comments = self._comments_up_to[group.last] > self._comments_up_to[group.first]
        end = group.last if group.wrap is Wrap.LEAD else self._end_of_line(group.last)
        too_long = self._column + self._width(group.first, end) > WIDTH
        if group.wrap not in (Wrap.PAIR, Wrap.LEAD):
            return has_comments or too_long
        [middle] = group.breaks
        left = self._column + self._width(group.first, middle - 1)
        right = self._base + _STEP + self._width(middle, end)
        return too_long and not has_comments and max(left, right) <= WIDTH

    def _end_of_line(self, last: int) -> int:
        """The first word from `last` on after which the line can end."""
        for at in range(last, last + WIDTH):
            if at + 1 in self._breaks or self._words[at + 1].comments:
                break
            if any(group.breaks[0] == at + 1 for group in self._groups.get(at, ())) and at > last:
                break
        return at

    def _width(self, first: int, last: int) -> int:
        width = self._offsets[last + 1] - self._offsets[first] - self._words[first].spaced
        return width + (last in self._commas)

    def _wrap(self, group: Group) -> None:
        indent = self._base + (0 if group.wrap is Wrap.ALIGNED else _STEP)
        self._breaks |= {at: indent for at in group.breaks if at not in self._pinned}
        if group.wrap in (Wrap.BRACKETS, Wrap.ITEMS):
            self._breaks[group.last] = self._base
        if group.wrap is Wrap.ITEMS:
            self._commas.add(group.last - 1)
        if group.wrap is Wrap.CHAIN:
            self._base = indent

    def _start_line(self, at: int) -> None:
        word = self._words[at]
        comments = word.comments
        if at and comments and not comments[0].newlines:
            self._write(f"  {comments[0].text}")
            comments = comments[1:]
        if at:
            self._lines.append("".join(self._line))
        indent = self._breaks.get(at, self._margin)
        closes = word.kind in ("RBRACE", "RPAR", "RSQB", "END_TABLE") and at in self._breaks
        keeps_blanks = at in self._statements
        after = self._words[at - 1].kind if at else "LBRACE"
        if {at - 1, at} <= self._one_line_ends:
            after = "QUEUE"  # such lines may stand together
        for text, newlines in [*comments, (None, word.newlines)]:
            is_last = text is None and (closes or not word.text)
            is_wanted = after == "RBRACE" or (newlines > 1 and after != "LBRACE")
            if keeps_blanks and is_wanted and not is_last:
                self._lines.append("")
            if text is not None:
                self._lines.append(" " * (indent + _STEP * closes) + text)
            after = "COMMENT"
        self._line, self._column = [" " * indent], indent
        # A long `when` wraps deeper than the rules below it.
        self._base = indent + _STEP * (at in self._heads)
        if at in self._breaks:
            self._margin = self._base + _STEP

    def _write(self, text: str) -> None:
        self._line.append(text)
        self._column += len(text)
