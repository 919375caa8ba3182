"""The filters that queues and pools add to every policy."""
