"""Who belongs to each gang, and how far it is from its minimum."""
