"""Team queues: guarantees, limits, borrowing and usage."""
