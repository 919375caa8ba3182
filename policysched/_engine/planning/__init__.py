"""One attempt: from a job to an outcome. It leaves the cluster as it found it."""
