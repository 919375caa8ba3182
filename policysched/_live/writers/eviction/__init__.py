"""Deleting pods so that their jobs come back."""
