"""Turns a KubeSchedulerConfiguration, or other schedulers' queues, into policy text."""

from policysched._importer.convert import import_configuration
