"""The command line: one module a command, which parses arguments and prints."""

from policysched._cli.app import main

__all__ = ["main"]
