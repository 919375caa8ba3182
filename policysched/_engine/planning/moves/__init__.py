"""Evicting a job so that it starts elsewhere, on room that is reserved for it first."""
