"""Choosing the pods to evict."""
