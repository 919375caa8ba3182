"""What the commands print for `--format json`: a module for each, named as its file in schema/.

Import the module that you need. Nothing is gathered here, so that `validate` loads no engine.
"""
