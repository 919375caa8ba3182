"""Team queues: what each is promised, where a pod stands, and what each holds."""
