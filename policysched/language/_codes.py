"""Every diagnostic's code. Users search and filter by these, so none is ever renamed."""

from enum import StrEnum


class ErrorCode(StrEnum):
    SYNTAX = "syntax"
    UNSUPPORTED_VERSION = "unsupported-version"
    INVALID_NUMBER = "invalid-number"
    INVALID_STRING = "invalid-string"
    UNKNOWN_NAME = "unknown-name"
    UNKNOWN_FIELD = "unknown-field"
    UNKNOWN_FUNCTION = "unknown-function"
    NOT_A_VALUE = "not-a-value"
    WRONG_ARGUMENTS = "wrong-arguments"
    TYPE_MISMATCH = "type-mismatch"
    NOT_READABLE_HERE = "not-readable-here"
    NESTED_AGGREGATE = "nested-aggregate"
    DUPLICATE = "duplicate"
    SHADOWED_NAME = "shadowed-name"
    LIMIT_EXCEEDED = "limit-exceeded"


class WarningCode(StrEnum):
    BOTH_MISSING = "both-missing"
    KUBE_EXEMPTION = "kube-exemption"
    AFTER_NUMERIC_PREFER = "after-numeric-prefer"
    CONSTANT_SCORE = "constant-score"
    UNUSED_LET = "unused-let"
    UNKNOWN_LABEL = "unknown-label"
    UNKNOWN_LABEL_VALUE = "unknown-label-value"
    NO_NODE_PASSES = "no-node-passes"
    UNIFORM_SCORE = "uniform-score"
