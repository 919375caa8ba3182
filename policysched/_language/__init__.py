"""The policy language: text to syntax tree to checked tree, with diagnostics."""

from policysched._language.check.bundle import check_bundle
from policysched._language.check.report import Report, did_you_mean, either, quote
from policysched._language.checked import (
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
    Span,
    Type,
    children,
    is_list,
)
from policysched._language.diagnostics import Diagnostic, WarningCode, render
from policysched._language.format.printer import WIDTH, UnparsableError, format_policy
from policysched._language.values import glob_matches, parse_bytes, parse_number, parse_version

__all__ = [
    "WIDTH",
    "Aggregate",
    "Apply",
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
    "Span",
    "Type",
    "UnparsableError",
    "WarningCode",
    "check_bundle",
    "children",
    "did_you_mean",
    "either",
    "format_policy",
    "glob_matches",
    "is_list",
    "parse_bytes",
    "parse_number",
    "parse_version",
    "quote",
    "render",
]
