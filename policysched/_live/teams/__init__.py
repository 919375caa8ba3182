"""Shows each team its own queues, through a ConfigMap in its namespace."""
