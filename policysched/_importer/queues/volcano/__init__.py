"""Volcano's Queues, and the actions and plugins that give them their meaning."""
