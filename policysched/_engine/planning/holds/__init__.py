"""Keeping room for a job that smaller ones would otherwise starve."""
