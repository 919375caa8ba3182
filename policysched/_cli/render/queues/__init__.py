"""Queues, pools and standings, for people."""
