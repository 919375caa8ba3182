"""Parses, checks and formats policies."""

from policysched._language import fields
from policysched._language.assist.completion import Completion, CompletionKind, Labels, complete
from policysched._language.assist.cursor import Cursor
from policysched._language.assist.declarations import definition
from policysched._language.assist.help import Help
from policysched._language.assist.hover import describe, filter_at
from policysched._language.assist.outline import Symbol, SymbolKind, outline
from policysched._language.check.bundle import Analysis, BundleChecker, CheckedBundle, check_bundle
from policysched._language.check.trees import guarantees
from policysched._language.check.warnings import unknown_metrics
from policysched._language.checked import (
    NUMERIC,
    Aggregate,
    Apply,
    Constant,
    Expr,
    Field,
    GangRule,
    If,
    ListOf,
    Lookup,
    Policy,
    Pool,
    Queue,
    Quota,
    Quotas,
    Reads,
    Rule,
    Type,
    children,
    is_age,
    is_list,
    walk,
    workload_fields,
)
from policysched._language.diagnostics import (
    Diagnostic,
    ErrorCode,
    Report,
    WarningCode,
    did_you_mean,
    either,
    quote,
    render,
)
from policysched._language.fields import RESOURCES, resource_type
from policysched._language.format.printer import WIDTH, UnparsableError, format_policy
from policysched._language.source import SourceText, Span
from policysched._language.syntax.excerpts import only_lets
from policysched._language.values import (
    as_text,
    glob_matches,
    parse_bytes,
    parse_duration,
    parse_instant,
    parse_number,
    parse_version,
)
from policysched._language.variation import Variation
