"""Turns a KubeSchedulerConfiguration into policy text."""

from policysched._importer.profiles import import_configuration
