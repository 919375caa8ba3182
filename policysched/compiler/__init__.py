"""The one way from policy text to plugin objects."""
