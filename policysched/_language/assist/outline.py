"""The policies, rules, queues, pools and `let`s of a file, as a tree."""

from collections import Counter
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from policysched._language.assist.help import heading
from policysched._language.check.bundle import Analysis
from policysched._language.source import Span
from policysched._language.syntax import tree as syntax


class SymbolKind(Enum):
    POLICY = auto()
    QUEUE = auto()
    POOL = auto()
    RULE = auto()
    VALUE = auto()
    FUNCTION = auto()


class Symbol(NamedTuple):
    name: str
    kind: SymbolKind
    keyword: str
    span: Span
    name_span: Span
    children: "Sequence[Symbol]" = ()


def outline(analysis: Analysis, file: str) -> list[Symbol]:
    return list(_symbols(analysis.files[file].tree.body)) if file in analysis.files else []


def _symbols(body: Sequence[syntax.Node]) -> Iterator[Symbol]:
    seen: Counter[str] = Counter()
    for each in body:
        match each:
            case syntax.Let(span, name, _, parameters, is_exported):
                kind = SymbolKind.VALUE if parameters is None else SymbolKind.FUNCTION
                yield Symbol(heading(each), kind, "export " * is_exported + "let", span, name.span)
            case syntax.Policy(span, syntax.Head(name=name), rules):
                children = list(_symbols(rules))
                yield Symbol(name.text, SymbolKind.POLICY, "policy", span, name.span, children)
            case syntax.Policy(body=rules):
                yield from _symbols(rules)
            case syntax.Queue(span, syntax.QueueHead(name=queue)):
                yield Symbol(queue.text, SymbolKind.QUEUE, "queue", span, queue.span)
            case syntax.Pool(span, pool):
                yield Symbol(pool.text, SymbolKind.POOL, "pool", span, pool.span)
            case syntax.Reclaim(span):
                yield Symbol("fairShare", SymbolKind.RULE, "reclaim", span, span)
            case syntax.Rule(span, keyword, label):
                seen[keyword] += 1
                text = label.text if label else f"{keyword}#{seen[keyword]}"
                yield Symbol(text, SymbolKind.RULE, keyword, span, label.span if label else span)
            case syntax.Gang(span, kind=word):
                yield Symbol(word, SymbolKind.RULE, word, span, span)
