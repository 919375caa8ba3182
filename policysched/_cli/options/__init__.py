"""Flags and arguments that several commands share, and loading what they name."""
