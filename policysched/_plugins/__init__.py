"""Kubernetes' own rules, one module each, and the protocols that they share with policies."""

from policysched._plugins.amounts import show_amount, show_apart, show_resource
from policysched._plugins.devices.failures import is_stopped_by_a_selector
from policysched._plugins.devices.filter import frees_a_candidate, uses_devices
from policysched._plugins.devices.fitting import Fitting, fitting_of, passes_beside_others
from policysched._plugins.devices.ranking import (
    alternative_ranks,
    best_choices,
    node_values,
    packing_ranks,
)
from policysched._plugins.devices.reaches import DeviceGroup, spans_hosts, usable_groups
from policysched._plugins.devices.refusals import listed
from policysched._plugins.devices.stranding import stranded_by
from policysched._plugins.protocols import (
    ANY_NODE,
    NO_GANG,
    Allocator,
    Attempt,
    DeviceRules,
    Filter,
    FilterPlugin,
    GangFacts,
    KeptTo,
    Offered,
    Score,
    Topics,
    Verdict,
    passing,
)
from policysched._plugins.queues.keep import KeptRoom, free_in_pool, keeps_against, kept_from
from policysched._plugins.queues.limit import QueueLimit, limits_on
from policysched._plugins.queues.pool import SamePool
from policysched._plugins.queues.rows import hidden_requests, pods_under, queue_amounts
from policysched._plugins.registry import ALLOCATORS, FILTERS, KUBE_PREFERENCES, KUBE_SCORE, SCORES
from policysched._plugins.resources import least_requests, room_for, shared_slots
from policysched._plugins.unplaced import Need, Unplaced, head_count
