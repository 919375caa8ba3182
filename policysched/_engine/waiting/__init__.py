"""Which waiting job is tried next, and what wakes the others."""
