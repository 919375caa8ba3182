"""Kubernetes objects as the scheduler sees them, and the cluster held as columns."""

from policysched._model.allocation import Allocation, Reserver
from policysched._model.census import PodSize
from policysched._model.changes import Change, Event
from policysched._model.cluster import Cluster, ClusterReader, Transaction
from policysched._model.devices.catalogue import GPU_DRIVERS, Offers, consumption
from policysched._model.devices.claims import (
    ALL,
    CHANNEL_CLASS,
    EXTENDED_CLAIM,
    FINALIZER,
    MOST_DEVICES,
    Alternative,
    ClaimSpec,
    DeviceChoice,
    DeviceClaim,
    DeviceConstraint,
    DeviceRequest,
    Given,
    Result,
    Wanted,
    devices_among,
)
from policysched._model.devices.clashes import Clash
from policysched._model.devices.counting import cards_of, least_of, spanning_cards
from policysched._model.devices.extended import mappings_of
from policysched._model.devices.holdings import Occupancy
from policysched._model.devices.index import device_choices
from policysched._model.devices.inventory import SEVERAL_NODES, Inventory
from policysched._model.devices.needs import Needed, claim_keys, extended_claim_of
from policysched._model.devices.slices import (
    Device,
    DeviceClass,
    DeviceId,
    Slice,
    TaintRule,
    Traits,
)
from policysched._model.load import (
    SAMPLE_LIFE_SECONDS,
    USAGE_RESOURCES,
    LoadSample,
    MetricKey,
    SampleRecord,
)
from policysched._model.objects.constraints import PodTerm, Spread, Taint, Toleration, taint_number
from policysched._model.objects.gpus import (
    DEVICE_GPUS,
    GPU_PARTS,
    GPU_RESOURCES,
    GPU_UNITS,
    parts_among,
    parts_of_resource,
)
from policysched._model.objects.headcounts import HEADCOUNT_ANNOTATIONS
from policysched._model.objects.kinds import KINDS, Kind, Object, controller_kind
from policysched._model.objects.node import Node, WireNode
from policysched._model.objects.pod import (
    EVICTION_ANNOTATION,
    JOB_FINALIZER,
    Pod,
    PodClaim,
    WirePod,
    decode_pod,
    pinned_to,
)
from policysched._model.objects.pod_group import EvictionTerms, PodGroup, Role
from policysched._model.objects.records import (
    GROUP_MIN_MEMBER,
    DisruptionBudget,
    Namespace,
    Record,
    Selecting,
    UnreadKind,
)
from policysched._model.objects.remarks import (
    BUNDLE_ANNOTATION,
    CHOICE_ANNOTATION,
    EVERY_TENANT,
    HOLD_ANNOTATION,
    KEEPING_ANNOTATIONS,
    MARK_ANNOTATION,
    MOVED_ANNOTATION,
    REST_ANNOTATION,
    WORKLOAD_ANNOTATION,
    Choice,
    Grounds,
    Hold,
    Moved,
    NodeMark,
    Rest,
    Rests,
    RestStage,
    WorkloadNote,
    instant,
    note_on,
    tenant_of,
)
from policysched._model.objects.resources import (
    SCORED,
    UNREADABLE,
)
from policysched._model.objects.schema import (
    EVERY_KEY,
    Fields,
    Kept,
    Leaf,
    ListOf,
    MapOf,
    Shape,
    fields_of,
    kept_of,
)
from policysched._model.objects.selectors import (
    NodeSelector,
    NodeTerm,
    Operator,
    Requirement,
    Selector,
    WireSelector,
    read_selector,
)
from policysched._model.objects.spec import ANY_ADDRESS, DEFAULT_GRACE_SECONDS, HostPort
from policysched._model.objects.wire import DecodeError, Metadata, Named, Owner, Wire
from policysched._model.objects.workload import SUSPENDED_LABEL, Workload
from policysched._model.pools import Pools
from policysched._model.queues.accounts import Queues, Usage
from policysched._model.queues.amounts import (
    USUAL_RESOURCES,
    amount_of,
    counted,
    in_pool,
    is_gpu,
    over_all_pools,
    split_pool,
)
from policysched._model.queues.standing import NO_QUEUE, Coverage, Standing, queue_code
from policysched._model.queues.tree import OTHER_QUEUES, Branch, QueueSpec, QueueTree
from policysched._model.sharing import EMPTY, Amounts, FrozenMap, Memo, shared
from policysched._model.storage.index import Storage, choices_of, claims_of
from policysched._model.storage.mounts import Mount, VolumeChoice
from policysched._model.storage.objects import (
    ANYWHERE,
    MIGRATED_PLUGINS,
    SELECTED_NODE,
    ZONE_LABELS,
    Attachment,
    Capacity,
    Claim,
    Driver,
    NodeDrivers,
    Reach,
    StorageClass,
    Volume,
    Want,
    reaches,
)
from policysched._model.storage.pools import Pool
from policysched._model.tables.columns import (
    NO_ROWS,
    Coded,
    Dictionary,
    Floats,
    Mask,
    Rows,
    grown,
    place_in_group,
)
from policysched._model.tables.links import Links
from policysched._model.tables.nodes import Ledger, NodeTable
from policysched._model.tables.pods import (
    BELOW_ALL,
    SYSTEM_CRITICAL,
    AssignedPod,
    Move,
    serves_a_node,
    serves_cluster,
)
from policysched._model.tables.table import Table, satisfying
from policysched._model.tables.terms import (
    Newcomer,
    Selection,
    TermIndex,
    marks_needed_by,
    marks_of,
    signed_weight,
)
from policysched._model.view import Tally, View
