"""The message for a syntax error: what was expected, and what the writer probably meant."""

import unicodedata
from collections.abc import Collection

from policysched._language.diagnostics import Advice, Guess, did_you_mean, either, quote, suggest
from policysched._language.source import Span
from policysched._language.syntax.grammar import END, Token, between

LOOP_FORMS = "write `count(p in SET if condition)` or `sum(value for p in SET if condition)`"

RULE_WORDS = (
    *("filter", "prefer", "score", "order", "gang", "subgroup", "role"),
    *("queue", "runsFor", "protect", "evict", "movable", "expel"),
)
# These start a rule only where no name could stand, so any file may also use them as names.
SOFT_RULE_WORDS = frozenset({"movable", "expel"})
SETTING_WORDS = ("guarantee", "limit", "keep", "parent", "priority", "weight", "halfLife")

_KEYWORDS = (
    *(
        "policy",
        "let",
        *RULE_WORDS,
        "when",
        "reason",
        "raw",
        "weight",
        "by",
        "minAvailable",
        "within",
    ),
    *("and", "or", "not", "in", "if", "then", "else", "for", "wait"),
)
# The first of these tokens that the parser expects describes the whole set that it expects.
_EXPECTATIONS = {
    "FILTER": "a rule, `let` or `}`",
    "POLICY": "`policy`, `queue`, `pool` or `let`",
    "GUARANTEE": "a setting of the queue or `}`",
    "NAME": "the policy's name",
    "IDENT": "a name",
    "NUMBER": "a number",
    "STRING": "a string",
    "EQUAL": "`=`",
    "THEN": "`then`",
    "ELSE": "`else`",
    "RPAR": "`)`",
    "RSQB": "`]`",
    "COLON": "`:`",
    "END_TABLE": "`}`",
    "LBRACE": "`{`",
    "PLUS": "an operator or the next statement",
    END: "the next statement",
    "IN": "`in`",
    "BY": "`by`",
    "WHEN": "`when`",
    "FAIRSHARE": "`fairShare`",
}
_MEANT = {
    "&&": "and",
    "&": "and",
    "||": "or",
    "|": "or",
    "!": "not",
    "=": "==",
    "===": "==",
    "!==": "!=",
    "<>": "!=",
    "=>": ">=",
    "=<": "<=",
    "elif": "else if",
}
_NO_PERCENT = "`%` gives a remainder: write a share as a fraction, such as `0.8`"
_QUOTE_THE_NAME = "quote a name unless it is a letter and then letters, digits, `_` and `-`"
_ADVICE = {
    ";": "statements need no separator: remove it",
    "?": "write `if condition then a else b`, or `x ?? fallback`",
    ":": "a label is one word with its colon attached, as in `filter no-spot: ...`",
}


def explain_unexpected(
    found: Token, previous: Token | None, expected: Collection[str], *, in_queue: bool = False
) -> tuple[Span, str, Advice | None]:
    """The place, the message and the help."""
    if found.kind == "STRAY" and found.text[0] == '"':
        return found.span, "this string is never closed", 'end it with `"` on the same line'
    if found.kind == "STRAY" and found.text[0] == "'":
        meant = '"' + found.text.strip("'\"") + '"'
        message = "strings take straight double quotes, not single quotes"
        return found.span, message, suggest(meant)
    wanted = _describe(expected)
    is_cut_short = found.kind in (END, "RBRACE") or found.text in ("policy", "let", *RULE_WORDS)
    if previous and is_cut_short and "LET" not in expected:
        message = f"expected {wanted} after {quote(previous.text)}"
        unfinished = f"the statement is unfinished at {_name(found)}"
        return previous.span, message, _NO_PERCENT if previous.kind == "PERCENT" else unfinished
    return (
        found.span,
        f"expected {wanted}, found {_name(found)}",
        _advise_on_setting(found, expected) if in_queue else _advise(found, previous, expected),
    )


def _describe(expected: Collection[str]) -> str:
    if "IDENT" in expected and "NUMBER" in expected:
        return "an expression"
    if "IDENT" in expected and "STRING" in expected:
        return "a resource"
    if "NAME" in expected and "STRING" in expected:
        return "a name"
    if "WITHIN" in expected and END not in expected:
        return "`within`"
    if "MINAVAILABLE" in expected and END not in expected:
        return "`minAvailable`"
    return next(words for kind, words in _EXPECTATIONS.items() if kind in expected)


def _name(token: Token) -> str:
    if token.kind == END:
        return "the end of the file"
    if len(token.text) == 1 and not "!" <= token.text <= "~":
        return f"U+{ord(token.text):04X} {unicodedata.name(token.text, '')}".rstrip()
    return quote(token.text)


def _advise(found: Token, previous: Token | None, expected: Collection[str]) -> Advice | None:
    after = previous.kind if previous else None
    if "NAME" in expected and "STRING" in expected:
        return _QUOTE_THE_NAME
    if "WHEN" in expected and "LBRACE" not in expected:
        return f"the form is `pool NAME when ...`; {_QUOTE_THE_NAME}"
    if "FAIRSHARE" in expected:
        return did_you_mean(found.text, ["fairShare"]) or "the only form is `reclaim fairShare`"
    if "NAME" in expected:
        return "a name starts with a letter, has no quotes, and may hold digits, `_` and `-`"
    if "EQUAL" in expected:
        return "write `let name = value`; the name holds letters, digits and `_`, but no `-`"
    if found.text == "queue" and "LET" in expected:
        return "write `queue by ...` inside a policy, and `queue NAME { ... }` outside any"
    if after == "PERCENT":
        return _NO_PERCENT
    if found.text == "export" and "POLICY" in expected:
        return "only a `let` can be exported: write `export let name = value`"
    if found.kind == "STRING" and "END_TABLE" in expected:
        return "put a comma between the entries of a table"
    if found.text in _MEANT:
        return suggest(_MEANT[found.text])
    if found.text == "=~":
        return 'did you mean `matches(text, "glob*")`?'
    if found.text in _ADVICE:
        return _ADVICE[found.text]
    if found.text.startswith(("//", "/*")):
        return "a comment starts with `#`"
    if not found.text.isascii() and found.kind == "STRAY":
        return "outside strings and comments, a policy is written in ASCII"
    if found.kind == "STRAY":
        return "remove this character, or put it inside a string"
    if found.kind == "VERSION" and "LET" in expected:
        return "`version` comes once, before everything else in the file"
    if found.text in RULE_WORDS and "POLICY" in expected:
        return "a rule belongs inside `policy name { ... }`"
    if found.kind in ("COMPARE", "IN") and "AND" in expected:
        return "comparisons do not chain: write `a < b and b < c`"
    if found.kind in ("IF", "NOT") and "IDENT" in expected:
        return f"put this `{found.text}` expression in parentheses"
    if found.kind == "DOT" and "NUMBER" in expected:
        return "a number starts with a digit, as in `0.5`"
    if found.kind == "LBRACE" and after == "IN":
        return 'a list takes square brackets: `["a", "b"]`'
    if found.kind == "LBRACE" and "TABLE" in expected and after != "WHEN":
        return 'a table has keys in quotes, and at least one: `{"a": 1, "b": 2}`'
    if found.kind == "COMMA" and after != "COMMA" and "RPAR" in expected:
        return 'a list takes square brackets: `["a", "b"]`'
    if found.kind == "MINUS" and after == "WEIGHT":
        return "a weight cannot be negative: put the `-` before the score's expression"
    if found.kind == "LABEL":
        return "a label follows the rule's keyword, as in `filter no-spot: ...`"
    if found.kind in ("RAW", "WEIGHT"):
        return f"`{found.text}` ends a `score` rule"
    if found.kind == "REASON":
        return "`reason` ends a `filter` or `expel` rule"
    if found.kind == "WAIT":
        return "`wait` ends a `filter` rule"
    if found.text in SETTING_WORDS and "LET" in expected:
        return f"`{found.text}` belongs inside `queue NAME {{ ... }}`"
    if found.text == "role" or ("MINAVAILABLE" in expected and END not in expected):
        return "the form is `role by ... minAvailable ...`"
    if after == "SUBGROUP" or ("WITHIN" in expected and END not in expected):
        return "the form is `subgroup by ... within ...`"
    if found.kind in ("BY", "MINAVAILABLE", "WITHIN"):
        return "the order is `gang by ... minAvailable ... within ...`"
    keywords = [word for word in _KEYWORDS if word.upper() in expected]
    if END in expected:
        keywords += ["let", *RULE_WORDS]
    if found.kind == "IDENT" and (guess := did_you_mean(found.text, keywords)):
        return guess
    if found.kind == "IDENT" and previous and after == "NUMBER" and len(found.text) <= 3:
        meant = previous.text + found.text
        text = f"a unit touches its number: {suggest(meant)}"
        return Guess(text, (meant,), between(previous, found))
    if "FILTER" in expected:
        return f"a rule starts with {either(map(quote, RULE_WORDS))}"
    return None


def _advise_on_setting(found: Token, expected: Collection[str]) -> Advice:
    if "NAME" in expected:
        return _QUOTE_THE_NAME
    if found.kind in ("DOT", "SLASH") and END in expected:
        return _QUOTE_THE_NAME
    if found.kind in ("DOT", "SLASH"):
        return 'put the full name of a resource in quotes: `limit "example.com/fpga" 4`'
    guess = did_you_mean(found.text, SETTING_WORDS) if "GUARANTEE" in expected else None
    return guess or (
        "write `guarantee gpu 8, cpu 64`, `limit gpu 16 in POOL`, `keep gpu 2`, `parent NAME`, "
        "`priority 1`, `weight 2` or `halfLife 7d`"
    )
