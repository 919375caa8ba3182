"""Flags that several commands share, the syntax of their values, and the settings of `run`."""
