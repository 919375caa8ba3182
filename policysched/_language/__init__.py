"""Parses, checks and formats policies."""

from policysched._language import fields
from policysched._language.check.bundle import CheckedBundle, check_bundle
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
    Policy,
    Reads,
    Rule,
    Type,
    children,
    is_list,
    walk,
)
from policysched._language.diagnostics import (
    Diagnostic,
    Report,
    WarningCode,
    did_you_mean,
    either,
    quote,
    render,
)
from policysched._language.format.printer import WIDTH, UnparsableError, format_policy
from policysched._language.source import SourceText, Span
from policysched._language.values import glob_matches, parse_bytes, parse_number, parse_version

__all__ = [
    "NUMERIC",
    "WIDTH",
    "Aggregate",
    "Apply",
    "CheckedBundle",
    "Constant",
    "Diagnostic",
    "Expr",
    "Field",
    "GangRule",
    "If",
    "ListOf",
    "Policy",
    "Reads",
    "Report",
    "Rule",
    "SourceText",
    "Span",
    "Type",
    "UnparsableError",
    "WarningCode",
    "check_bundle",
    "children",
    "did_you_mean",
    "either",
    "fields",
    "format_policy",
    "glob_matches",
    "is_list",
    "parse_bytes",
    "parse_number",
    "parse_version",
    "quote",
    "render",
    "walk",
]
