"""Which waiting pod is tried next, and what the others wait for."""
