"""Filtering and ranking the nodes for one pod."""
