"""Who belongs to a gang, and what an attempt for a whole gang concludes."""
