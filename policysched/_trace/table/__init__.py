"""A table of jobs, as CSV."""
