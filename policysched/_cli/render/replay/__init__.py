"""A replay as text, JSON or a page."""
