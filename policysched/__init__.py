"""A Kubernetes scheduler whose placement rules are a few lines of a small typed language.

The interface is the `policysched` command. Every module whose name starts with an underscore is
private and may change in any release.
"""

__all__ = ["__version__"]
__version__ = "0.1.0"
