"""Kubernetes objects as the scheduler sees them, and the cluster held as columns."""
