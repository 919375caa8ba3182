"""Kubernetes' rules about volumes."""
