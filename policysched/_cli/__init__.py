"""The command line.

A command is one function in `commands/`, listed in `app.py`. It declares its flags, taking shared
ones from `options/`, loads what they name with `inputs.py`, calls `_api` or `_live`, and prints
with `render/`. Every command's module is imported at each start, so it imports the parser, the
engine and the Kubernetes client only inside its function.
"""

from policysched._cli.app import main
