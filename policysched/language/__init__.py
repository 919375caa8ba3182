"""The policy language: text to syntax tree to checked tree, with diagnostics."""
