"""The queues of Kueue, Volcano and scheduler-plugins, as declarations and policies."""
