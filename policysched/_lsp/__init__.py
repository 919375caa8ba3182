"""The language server: the Language Server Protocol over what `_language` knows of a bundle."""

from policysched._lsp.features import serve
