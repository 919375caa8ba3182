"""The command's name as the user typed it. kubectl runs `kubectl-NAME` for `kubectl NAME`."""

import sys
from pathlib import Path

IS_PLUGIN = Path(sys.argv[0]).stem == "kubectl-policysched"
PROGRAM = "kubectl policysched" if IS_PLUGIN else "policysched"


def as_typed(message: str) -> str:
    """Makes the commands that a message suggests, in backticks, start with that name."""
    return message.replace("`policysched ", f"`{PROGRAM} ")
