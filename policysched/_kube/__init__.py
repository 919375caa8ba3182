"""The only code that speaks HTTP to Kubernetes."""

from policysched._kube.calls.claims import (
    add_finalizer,
    allocation_for,
    chosen_alternatives,
    create_extended_claim,
    delete_claim,
    fence_claim,
    name_extended_claim,
    read_claim,
    reserve_claim,
    unname_extended_claim,
    unreserve_claim,
)
from policysched._kube.calls.configmaps import (
    ConfigMap,
    ConfigMapMetadata,
    apply_configmap,
    create_configmap,
    delete_configmap,
    patch_configmap,
    read_configmap,
    write_configmap,
)
from policysched._kube.calls.events import Event, ObjectReference, create_event, shorten
from policysched._kube.calls.leases import Lease, LeaseSpec, read_lease, write_lease
from policysched._kube.calls.nodes import mark_node, write_rests
from policysched._kube.calls.pods import (
    bind_pod,
    delete_pod,
    evict_pod,
    mark_disrupted,
    mark_unscheduled,
    reread_pod,
    unmark_disrupted,
)
from policysched._kube.calls.timestamps import api_micro_time, api_time
from policysched._kube.calls.volumes import select_node, set_claim_ref
from policysched._kube.client import Client, Timeouts, connect
from policysched._kube.credentials import CredentialSource
from policysched._kube.errors import (
    BudgetError,
    EvictionRefusedError,
    KubeError,
    StatusError,
    concerns_every_request,
    has_status,
    retry_delay,
)
from policysched._kube.permit import WritePermit, uptime
from policysched._kube.reflector import Reflector
from policysched._kube.resources import (
    Metadata,
    Page,
    Resource,
    discover,
    list_pages,
    metadata_of,
    parse_reply,
)
