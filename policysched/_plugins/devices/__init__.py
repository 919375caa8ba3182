"""Kubernetes' rules about devices, and the choice among them."""
