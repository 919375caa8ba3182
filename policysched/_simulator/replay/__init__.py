"""A workload played over simulated time."""
