"""The in-cluster loop: watches in, binds and statuses out."""
