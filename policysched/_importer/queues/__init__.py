"""The queues of Kueue, Volcano, KAI and scheduler-plugins, as declarations and policies."""
