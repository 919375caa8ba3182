"""Kueue's ClusterQueues, with their LocalQueues, cohorts, flavors and Configuration."""
