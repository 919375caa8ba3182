"""The queues' decayed usage, kept in the cluster so that it outlives a leader."""
