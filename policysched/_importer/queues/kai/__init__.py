"""KAI's Queues, and what its pod-grouper reads from jobs."""
