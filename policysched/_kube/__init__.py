"""The only code that speaks HTTP to Kubernetes."""

from policysched._kube.backoff import retry_delay
from policysched._kube.calls.configmaps import ConfigMap, ConfigMapMetadata, read_configmap, store
from policysched._kube.calls.events import Event, Subject, record, shorten
from policysched._kube.calls.leases import Lease, LeaseSpec, read_lease, write_lease
from policysched._kube.calls.pods import bind, delete, mark_preempted, mark_unscheduled, read_again
from policysched._kube.calls.timestamps import api_micro_time
from policysched._kube.calls.volumes import give_to_claim, select_node
from policysched._kube.client import Client, Timeouts, connect
from policysched._kube.credentials import CredentialSource
from policysched._kube.errors import KubeError, StatusError, concerns_every_request, has_status
from policysched._kube.permit import Permit, uptime
from policysched._kube.reflector import Reflector
from policysched._kube.resources import (
    Metadata,
    Resource,
    discover,
    list_pages,
    metadata_of,
    parse_reply,
)

__all__ = [
    "Client",
    "ConfigMap",
    "ConfigMapMetadata",
    "CredentialSource",
    "Event",
    "KubeError",
    "Lease",
    "LeaseSpec",
    "Metadata",
    "Permit",
    "Reflector",
    "Resource",
    "StatusError",
    "Subject",
    "Timeouts",
    "api_micro_time",
    "bind",
    "concerns_every_request",
    "connect",
    "delete",
    "discover",
    "give_to_claim",
    "has_status",
    "list_pages",
    "mark_preempted",
    "mark_unscheduled",
    "metadata_of",
    "parse_reply",
    "read_again",
    "read_configmap",
    "read_lease",
    "record",
    "retry_delay",
    "select_node",
    "shorten",
    "store",
    "uptime",
    "write_lease",
]
