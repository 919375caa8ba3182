"""Parses tokens into a syntax tree. After a syntax error, it resumes at the next statement."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

import lark
from lark.parsers.lalr_interactive_parser import InteractiveParser

from policysched._language.diagnostics import ErrorCode, Report, quote
from policysched._language.source import Span
from policysched._language.syntax import tree as syntax
from policysched._language.syntax.errors import (
    LOOP_FORMS,
    RULE_WORDS,
    SETTING_WORDS,
    SOFT_RULE_WORDS,
    explain_unexpected,
)
from policysched._language.syntax.grammar import (
    END,
    MisshapenLoopError,
    Token,
    between,
    grammar,
    mark_tables,
)

_ONE_LINERS = frozenset({"POOL", "RECLAIM"})
_IN_FILE = _ONE_LINERS | {"LET", "EXPORT", "POLICY", "DECLARATION"}
_RULES = frozenset(word.upper() for word in RULE_WORDS)
_SETTINGS = frozenset(word.upper() for word in SETTING_WORDS)
_IN_POLICY = _RULES | {"LET", "EXPORT", "RBRACE"}
_STATEMENTS = _IN_FILE | _RULES
_OPERAND_ENDS = frozenset(
    {"IDENT", "NUMBER", "STRING", "RPAR", "RSQB", "END_TABLE", "STRAY", "RAW"}
)
_SOFT_RULES = frozenset(word.upper() for word in SOFT_RULE_WORDS)
_CONTEXTUAL = SOFT_RULE_WORDS | {
    "pool",
    "reclaim",
    "fairShare",
    "parent",
    "priority",
    "keep",
    "role",
}
_NAME_PART = re.compile(r"[A-Za-z0-9_+-]+")


def parse_file(tokens: Sequence[Token], report: Report) -> syntax.File:
    """What could be parsed. Statements with syntax errors are reported and left out."""
    comments = tuple(syntax.Comment(t.span, t.text) for t in tokens if t.kind == "COMMENT")
    code = [token for token in mark_tables(tokens, _STATEMENTS) if token.kind != "COMMENT"]
    if not code:
        return syntax.File(None, (), comments)
    return syntax.File(*_Parser(code, report).file(), comments)


def may_follow(unfinished: Sequence[Token]) -> Collection[str] | None:
    """The kinds of token that can continue the start of a statement. None if it has an error."""
    return _Parser(list(unfinished), Report()).may_follow()


def _kind_of_queue(tokens: Sequence[Token], at: int) -> str:
    """The word `queue` starts a declaration, starts the rule `queue by`, or else is a name."""
    first = at + 1
    if _after_name(tokens, first) == "LBRACE":
        return "DECLARATION"
    if tokens[first].kind == "STAR" and tokens[first + 1].kind == "LBRACE":
        return "DECLARATION"  # with its quotes left out
    return "QUEUE" if tokens[first].kind == "BY" else "IDENT"


def _after_name(tokens: Sequence[Token], at: int) -> str | None:
    """The kind of token that follows, if something like a name starts here."""
    if tokens[at].kind != "STRING" and not tokens[at].text.replace("_", "a")[:1].isalnum():
        return None
    while _touch(tokens[at], tokens[at + 1]) and (
        tokens[at + 1].kind == "DOT" or _NAME_PART.fullmatch(tokens[at + 1].text)
    ):
        at += 1
    return tokens[at + 1].kind


def _touch(one: Token, following: Token) -> bool:
    return following.offset == one.offset + len(one.text)


class _Parser:
    def __init__(self, tokens: list[Token], report: Report) -> None:
        last = tokens[-1].span
        end = replace(last, column=last.end_column, end_column=last.end_column + 1)
        self._tokens = [*tokens, Token(END, "", end, -1)]
        for at, token in enumerate(tokens):
            if token.kind == "QUEUE":
                self._tokens[at] = token._replace(kind=_kind_of_queue(self._tokens, at))
            elif token.text == "export" and self._tokens[at + 1].kind == "LET":
                self._tokens[at] = token._replace(kind="EXPORT")
            elif token.text == "pool" and _after_name(self._tokens, at + 1) == "WHEN":
                self._tokens[at] = token._replace(kind="POOL")
            elif token.text == "reclaim" and self._tokens[at + 1].text == "fairShare":
                self._tokens[at] = token._replace(kind="RECLAIM")
            elif token.text == "role" and self._tokens[at + 1].kind == "BY":
                self._tokens[at] = token._replace(kind="ROLE")
            elif token.text in SOFT_RULE_WORDS and self._tokens[at + 1].kind == "LABEL":
                self._tokens[at] = token._replace(kind=token.text.upper())
        self._at = 0
        self._report = report
        self._resumed_at = -1
        self._variables = {b.text for a, b in pairwise(tokens) if a.kind in ("LET", "FOR", "LPAR")}

    @property
    def _token(self) -> Token:
        return self._tokens[self._at]

    def _as_keyword(self, kinds: Collection[str]) -> Token:
        """The token, which from now on is a keyword if it spells one of these."""
        token = self._token
        if token.text in _CONTEXTUAL and token.text.upper() in kinds:
            self._tokens[self._at] = token._replace(kind=token.text.upper())
        return self._token

    def file(self) -> tuple[syntax.Version | None, tuple[syntax.TopLevel, ...]]:
        version = self._statement() if self._token.kind == "VERSION" else None
        if not isinstance(version, syntax.Version):
            version = None
        elif version.number.text != "1":
            self._report.error(
                version.number.span,
                ErrorCode.UNSUPPORTED_VERSION,
                f"this release cannot read version {quote(version.number.text)} of the language",
                "it reads `version 1`; a later version needs a newer policysched",
            )
            return version, ()
        body: list[syntax.TopLevel] = []
        while (first := self._as_keyword(_IN_FILE)).kind != END:
            if first.kind == "DECLARATION":
                body.append(self._queue())
                continue
            statement = self._statement() if first.kind in _IN_FILE else self._misplaced(_IN_FILE)
            if isinstance(statement, syntax.Let | syntax.Pool | syntax.Reclaim):
                body.append(statement)
            elif first.kind == "POLICY" or self._token.kind in {"LBRACE", *_RULES}:
                body.append(self._policy(first, statement))
        return version, tuple(body)

    def may_follow(self) -> Collection[str] | None:
        parser = grammar().parse_interactive(start="statement")
        self._as_keyword(_STATEMENTS)
        try:
            while self._token.kind != END:
                self._feed(parser)
            kinds: Collection[str] = parser.accepts()  # type: ignore[no-untyped-call]
        except (lark.UnexpectedToken, MisshapenLoopError):
            return None
        return kinds

    def _policy(self, first: Token, head: syntax.Node | None) -> syntax.Policy:
        opening = self._token
        if opening.kind == "LBRACE":
            self._at += 1
        elif head is not None:
            self._unexpected({"LBRACE"})
        body: list[syntax.Let | syntax.Rule | syntax.Gang] = []
        while (kind := self._as_keyword(_SOFT_RULES).kind) not in ("RBRACE", "POLICY", END):
            if kind == "DECLARATION":
                message = "a queue cannot be declared inside a policy"
                advice = "move it after the policy's `}`"
                self._report.error(self._token.span, ErrorCode.SYNTAX, message, advice)
                self._queue()
                self._resumed_at = self._at
                continue
            if kind in _ONE_LINERS:
                message = f"{quote(self._token.text)} cannot be inside a policy"
                advice = "move it after the policy's `}`"
                self._report.error(self._token.span, ErrorCode.SYNTAX, message, advice)
                self._statement()
                self._resumed_at = self._at
                continue
            statement = self._statement() if kind in _IN_POLICY else self._misplaced(_IN_POLICY)
            if isinstance(statement, syntax.Let) and statement.is_exported:
                message = "a `let` inside a policy cannot be exported"
                advice = "move it before the policy"
                self._report.error(statement.span, ErrorCode.SYNTAX, message, advice)
            if isinstance(statement, syntax.Let | syntax.Rule | syntax.Gang):
                body.append(statement)
        if kind == "RBRACE":
            self._at += 1
        elif head and opening.kind == "LBRACE" and self._resumed_at != self._at:
            advice = "add `}` after the policy's last rule"
            self._report.error(opening.span, ErrorCode.SYNTAX, "this `{` is never closed", advice)
        span = between(first, self._tokens[self._at - 1])
        return syntax.Policy(span, head if isinstance(head, syntax.Head) else None, tuple(body))

    def _queue(self) -> syntax.Queue:
        first, head = self._token, self._queue_head()
        opening = self._token
        self._at += 1
        body: list[syntax.Setting] = []
        while self._token.kind not in {"RBRACE", END, *_IN_FILE}:
            body += filter(None, [self._setting()])
        if self._token.kind == "RBRACE":
            self._at += 1
        elif self._resumed_at != self._at:
            advice = "add `}` after the queue's last setting"
            self._report.error(opening.span, ErrorCode.SYNTAX, "this `{` is never closed", advice)
        span = between(first, self._tokens[self._at - 1])
        return syntax.Queue(span, head, tuple(body))

    def _queue_head(self) -> syntax.QueueHead | None:
        """Stops at the `{`, without which `queue` would not be a declaration."""
        start = self._at
        parser = grammar().parse_interactive(start="statement")
        with suppress(lark.UnexpectedToken):
            self._feed(parser)
            self._feed(parser)
            if self._token.kind == "LBRACE":
                head: syntax.QueueHead = parser.feed_token(lark.Token(END, ""))
                return head
        while self._token.kind != "LBRACE":
            self._at += 1
        span = between(self._tokens[start + 1], self._tokens[self._at - 1])
        advice = 'quote a name that is more than letters, digits, `_` and `-`: `"ml.prod"`, `"*"`'
        self._report.error(span, ErrorCode.SYNTAX, "this is not a name for a queue", advice)
        return None

    def _setting(self) -> syntax.Setting | None:
        ends = {"RBRACE", END, *_IN_FILE, *_SETTINGS}
        parser = grammar().parse_interactive(start="setting")
        try:
            self._feed(parser)
            while self._as_keyword(_SETTINGS).kind not in ends or self._is_name(parser):
                self._feed(parser)
            setting: syntax.Setting = parser.feed_token(lark.Token(END, ""))
        except lark.UnexpectedToken:
            expected = parser.accepts()  # type: ignore[no-untyped-call]
            self._unexpected(expected | _SETTINGS if END in expected else expected, in_queue=True)
        else:
            return setting
        while self._as_keyword(_SETTINGS).kind not in ends:
            self._at += 1
        self._resumed_at = self._at
        return None

    def _is_name(self, parser: InteractiveParser) -> bool:
        """A queue or pool may be named like a keyword, as in `parent limit`."""
        is_word = self._token.text.isidentifier()
        return is_word and "NAME" in _choices(parser) and not self._starts_line()

    def _statement(self) -> syntax.Node | None:
        start = self._at
        parser = grammar().parse_interactive(start="statement")
        try:
            if self._token.kind == "EXPORT":
                self._feed(parser)
            self._feed(parser)
            while not self._ends_statement(_choices(parser)):
                self._feed(parser)
            statement: syntax.Node = parser.feed_token(lark.Token(END, ""))
        except lark.UnexpectedToken:
            expected = parser.accepts()  # type: ignore[no-untyped-call]
            if END in expected and self._tokens[start].kind == "POLICY":
                expected = expected - {END} | {"LBRACE"}
            self._unexpected(expected)
        except MisshapenLoopError as error:
            self._report.error(error.span, ErrorCode.SYNTAX, "expected `p in SET`", LOOP_FORMS)
        else:
            return statement
        return self._skip_statement(start)

    def _feed(self, parser: InteractiveParser) -> None:
        choices, length = _choices(parser), 1
        token = self._as_keyword(choices)
        if token.text.isidentifier() and token.text.isascii() and token.kind not in choices:
            if "NAME" in choices:
                token, length = self._hyphenated_name()
            elif token.kind not in ("IF", "NOT") or "NUMBER" not in choices:
                token = token._replace(kind="IDENT")
        parser.feed_token(lark.Token(token.kind, token))
        self._at += length

    def _hyphenated_name(self) -> tuple[Token, int]:
        parts = [self._token]
        while True:
            last, following = parts[-1], self._tokens[self._at + len(parts)]
            is_part = "+" not in following.text and _NAME_PART.fullmatch(following.text)
            if not (is_part and _touch(last, following)):
                text = "".join(part.text for part in parts)
                return Token("NAME", text, between(parts[0], last), parts[0].offset), len(parts)
            parts.append(following)

    def _ends_statement(self, choices: Collection[str]) -> bool:
        token = self._token
        if token.kind in (END, "LBRACE", "RBRACE", "QUEUE", "DECLARATION", "ROLE"):
            return True
        if len(choices) == 1 and END in choices:
            return True
        if token.text in SOFT_RULE_WORDS and END in choices:
            # Only after a comma could it be either.
            return "IDENT" not in choices or self._precedes_an_operand()
        if not self._could_start_statement():
            # A line that cannot continue a whole statement is a mistake of its own.
            is_foreign = token.kind in ("IDENT", "LABEL", "VERSION") or token.text.startswith("//")
            return is_foreign and self._starts_line() and END in choices and "IDENT" not in choices
        if token.kind in _ONE_LINERS and "IDENT" in choices:
            return False
        if "NAME" in choices or ("IDENT" in choices and token.text in self._variables):
            return False
        # The line break only decides which error an invalid file gets.
        return END in choices or self._starts_line()

    def _precedes_an_operand(self) -> bool:
        following = self._tokens[self._at + 1]
        if following.kind in ("NOT", "GANG"):
            after = self._tokens[self._at + 2].kind
            return after != "IN" if following.kind == "NOT" else after == "DOT"
        is_operand = following.kind in ("LABEL", "IDENT", "NUMBER", "STRING", "IF")
        return is_operand and following.text not in SOFT_RULE_WORDS

    def _could_start_statement(self) -> bool:
        return (
            self._token.kind in _STATEMENTS
            and self._tokens[self._at - 1].kind != "DOT"
            and self._tokens[self._at + 1].kind != "DOT"
        )

    def _starts_line(self) -> bool:
        return self._at == 0 or self._tokens[self._at - 1].span.line < self._token.span.line

    def _misplaced(self, expected: Collection[str]) -> syntax.Let | None:
        start = self._at
        self._unexpected(expected)
        if self._token.kind in _RULES:
            return None  # the rules that follow are read as a policy with no head
        if self._token.kind != "LBRACE":
            self._at += 1
        return self._skip_statement(start, in_policy="RBRACE" in expected)

    def _skip_statement(self, start: int, in_policy: bool = False) -> syntax.Let | None:
        """Moves to the next statement. A name that this one tried to define stays known."""
        start += (is_exported := self._tokens[start].kind == "EXPORT")
        in_policy = in_policy or self._tokens[start].kind in _RULES | {"LET"}
        braces = 0
        while (kind := self._token.kind) != END:
            previous = self._tokens[self._at - 1]
            if self._starts_line() and self._token.text not in self._variables:
                self._as_keyword(_SOFT_RULES)
            if self._could_start_statement() and (
                self._starts_line() or previous.kind in _OPERAND_ENDS
            ):
                break
            if kind == "RBRACE" and braces == 0:
                break
            if kind == "LBRACE" and not in_policy and previous.kind not in ("IN", "COMPARE"):
                break
            braces += (kind == "LBRACE") - (kind == "RBRACE")
            self._at += 1
        self._resumed_at = self._at
        for before, after in pairwise(self._tokens[start : min(start + 3, self._at)]):
            if self._tokens[start].kind == "LET":
                return _broken_let(after.span, after.text.removesuffix(":"), is_exported)
            if after.kind == "EQUAL" and self._tokens[start].kind == "IDENT":
                return _broken_let(before.span, before.text)
        return None

    def _unexpected(self, expected: Collection[str], *, in_queue: bool = False) -> None:
        previous = self._tokens[self._at - 1] if self._at else None
        span, message, advice = explain_unexpected(
            self._token, previous, expected, in_queue=in_queue
        )
        self._report.error(span, ErrorCode.SYNTAX, message, advice)


def _choices(parser: InteractiveParser) -> Collection[str]:
    """What may come next. Quicker than `accepts`, but after an operand it lists too much."""
    choices: Collection[str] = parser.choices()  # type: ignore[no-untyped-call]
    return choices


def _broken_let(span: Span, name: str, is_exported: bool = False) -> syntax.Let:
    return syntax.Let(span, syntax.Name(span, name), None, is_exported=is_exported)
