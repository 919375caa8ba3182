"""The reads and writes of single objects, one module for each kind."""
