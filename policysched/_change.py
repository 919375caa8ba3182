"""The kinds of change to a cluster. Apart from the model, so that `validate` need not load that."""

from enum import Enum, auto


class Change(Enum):
    NODE_ADDED = auto()
    NODE_REMOVED = auto()
    NODE_LABELS = auto()
    NODE_TAINTS = auto()  # or its cordon
    NODE_ALLOCATABLE = auto()
    NODE_FEATURES = auto()
    NODE_CONDITIONS = auto()
    NODE_DETAILS = auto()  # annotations, images or creation time
    POD_PLACED = auto()
    POD_GONE = auto()
    POD_RESIZED = auto()
    POD_RELABELLED = auto()  # or it began to terminate
    POD_STANDING = auto()  # its queue, its time limit, or whatever else decides who may evict it
    POD_DETAILS = auto()  # anything else that a policy can read of it
    DEVICES = auto()  # some were freed, or a slice, a class or a taint rule changed
    LOAD = auto()  # a sample came or expired: see `Event.metric`
    NAMESPACE = auto()
    RECORD = auto()  # any other kind: see `Event.record`

    __hash__ = object.__hash__  # Enum's own is a Python call, and these key the hottest dicts
