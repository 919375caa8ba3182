"""Samples of real load: usage from `metrics.k8s.io`, and the results of Prometheus queries."""
