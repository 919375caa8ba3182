"""Nodes and pods as columns."""
