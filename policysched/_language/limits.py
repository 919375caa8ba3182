"""Bounds that keep checking quick and every later walk of the tree within Python's stack."""

BUNDLE_CHARACTERS = 2**20  # what a ConfigMap can hold
BUNDLE_TOKENS = 100_000
BUNDLE_TERMS = 200_000  # counting a `let` again at each use
EXPRESSION_TERMS = 20_000
EXPRESSION_DEPTH = 150
QUEUE_DEPTH = 16
NUMBER_CHARACTERS = 64
NUMBER_EXPONENT = 30  # literals and conversions stay below ten to this power
VERSION_CHARACTERS = 256
GLOB_CHARACTERS = 256
DIAGNOSTICS = 100  # of each severity
