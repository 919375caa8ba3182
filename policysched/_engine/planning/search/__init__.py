"""Finding nodes for several pods at once."""
