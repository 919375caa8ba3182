"""Kubernetes objects, decoded and cut down to what scheduling reads."""
