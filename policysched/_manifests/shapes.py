"""The fields of the kinds that people write by hand, as far as a mistake in them could mislead."""

from dataclasses import dataclass
from enum import Enum


class Leaf(Enum):
    TEXT = "text"
    PROSE = "free text"  # may open with a curly quote
    INTEGER = "a whole number"
    COUNT = "a whole number, 0 or more"
    BOOL = "true or false"
    QUANTITY = "a quantity such as 500m or 4Gi"
    TIME = "a time such as 2025-01-31T09:00:00Z"
    ANY = "anything"  # left for the model to decode
    UNREAD = "unread"  # a real field that has no bearing on scheduling


@dataclass(frozen=True, slots=True)
class ListOf:
    entry: "Shape"


@dataclass(frozen=True, slots=True)
class MapOf:
    entry: "Shape"


@dataclass(frozen=True, slots=True)
class Fields:
    known: "dict[str, Shape]"
    growing: bool  # Kubernetes releases add fields here, so a strange one may be real


Choice = tuple[str, ...]
Shape = Leaf | ListOf | MapOf | Fields | Choice


def _fields(unread: str = "", /, *, growing: bool = False, **known: Shape) -> Fields:
    return Fields(dict.fromkeys(unread.split(), Leaf.UNREAD) | known, growing)


TEXT, INTEGER, COUNT, BOOL, ANY = Leaf.TEXT, Leaf.INTEGER, Leaf.COUNT, Leaf.BOOL, Leaf.ANY
_TEXTS = ListOf(TEXT)
_LABELS = MapOf(TEXT)
_AMOUNTS = MapOf(Leaf.QUANTITY)
_EFFECT = ("NoSchedule", "PreferNoSchedule", "NoExecute")
_PREEMPTION = ("PreemptLowerPriority", "Never")
_SET_OPERATOR = ("In", "NotIn", "Exists", "DoesNotExist")

_METADATA = _fields(
    "managedFields finalizers selfLink deletionGracePeriodSeconds clusterName",
    growing=True,
    name=TEXT,
    generateName=TEXT,
    namespace=TEXT,
    uid=TEXT,
    resourceVersion=TEXT,
    generation=INTEGER,
    creationTimestamp=Leaf.TIME,
    deletionTimestamp=Leaf.TIME,
    labels=_LABELS,
    annotations=MapOf(Leaf.PROSE),
    ownerReferences=ListOf(
        _fields(
            "blockOwnerDeletion", apiVersion=TEXT, kind=TEXT, name=TEXT, uid=TEXT, controller=BOOL
        )
    ),
)

_SELECTOR = _fields(
    matchLabels=_LABELS,
    matchExpressions=ListOf(_fields(key=TEXT, operator=_SET_OPERATOR, values=_TEXTS)),
)
_NODE_TESTS = ListOf(_fields(key=TEXT, operator=(*_SET_OPERATOR, "Gt", "Lt"), values=_TEXTS))
_NODE_TERM = _fields(matchExpressions=_NODE_TESTS, matchFields=_NODE_TESTS)
_POD_TERM = _fields(
    labelSelector=_SELECTOR,
    namespaceSelector=_SELECTOR,
    namespaces=_TEXTS,
    topologyKey=TEXT,
    matchLabelKeys=_TEXTS,
    mismatchLabelKeys=_TEXTS,
)
_POD_AFFINITY = _fields(
    requiredDuringSchedulingIgnoredDuringExecution=ListOf(_POD_TERM),
    preferredDuringSchedulingIgnoredDuringExecution=ListOf(
        _fields(weight=COUNT, podAffinityTerm=_POD_TERM)
    ),
)
_AFFINITY = _fields(
    nodeAffinity=_fields(
        requiredDuringSchedulingIgnoredDuringExecution=_fields(
            nodeSelectorTerms=ListOf(_NODE_TERM)
        ),
        preferredDuringSchedulingIgnoredDuringExecution=ListOf(
            _fields(weight=COUNT, preference=_NODE_TERM)
        ),
    ),
    podAffinity=_POD_AFFINITY,
    podAntiAffinity=_POD_AFFINITY,
)
_SPREAD = _fields(
    maxSkew=COUNT,
    minDomains=COUNT,
    topologyKey=TEXT,
    whenUnsatisfiable=("DoNotSchedule", "ScheduleAnyway"),
    labelSelector=_SELECTOR,
    matchLabelKeys=_TEXTS,
    nodeAffinityPolicy=("Honor", "Ignore"),
    nodeTaintsPolicy=("Honor", "Ignore"),
)
_TOLERATION = _fields(
    key=TEXT,
    operator=("Equal", "Exists", "Gt", "Lt"),
    value=TEXT,
    effect=_EFFECT,
    tolerationSeconds=INTEGER,
)
_RESOURCES = _fields(requests=_AMOUNTS, limits=_AMOUNTS, claims=ANY)
_PORT = _fields(
    "name", containerPort=COUNT, hostPort=COUNT, hostIP=TEXT, protocol=("TCP", "UDP", "SCTP")
)
_CONTAINER = _fields(
    """args command env envFrom imagePullPolicy lifecycle livenessProbe readinessProbe resizePolicy
    restartPolicyRules securityContext startupProbe stdin stdinOnce terminationMessagePath
    terminationMessagePolicy tty volumeDevices volumeMounts workingDir""",
    growing=True,
    name=TEXT,
    image=TEXT,
    ports=ListOf(_PORT),
    resources=_RESOURCES,
    restartPolicy=("Always", "OnFailure", "Never"),
)
_VOLUME = _fields(
    "configMap secret projected downwardAPI emptyDir hostPath image gitRepo",
    name=TEXT,
    growing=True,
    persistentVolumeClaim=_fields(claimName=TEXT, readOnly=BOOL),
    ephemeral=_fields(volumeClaimTemplate=_fields(metadata=_METADATA, spec=MapOf(ANY))),
    **dict.fromkeys(
        """awsElasticBlockStore azureDisk azureFile cephfs cinder csi fc flexVolume flocker
        gcePersistentDisk glusterfs iscsi nfs photonPersistentDisk portworxVolume quobyte rbd
        scaleIO storageos vsphereVolume""".split(),  # noqa: SIM905
        ANY,
    ),
)
_POD_SPEC = _fields(
    """activeDeadlineSeconds automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks
    ephemeralContainers hostAliases hostIPC hostPID hostUsers hostname hostnameOverride
    imagePullSecrets os readinessGates restartPolicy securityContext setHostnameAsFQDN
    shareProcessNamespace subdomain terminationGracePeriodSeconds""",
    growing=True,
    affinity=_AFFINITY,
    containers=ListOf(_CONTAINER),
    hostNetwork=BOOL,
    initContainers=ListOf(_CONTAINER),
    nodeName=TEXT,
    nodeSelector=_LABELS,
    overhead=_AMOUNTS,
    preemptionPolicy=_PREEMPTION,
    priority=INTEGER,
    priorityClassName=TEXT,
    resourceClaims=ANY,
    resources=_RESOURCES,
    runtimeClassName=TEXT,
    schedulerName=TEXT,
    schedulingGates=ListOf(_fields(name=TEXT)),
    schedulingGroup=_fields(podGroupName=TEXT),
    serviceAccount=TEXT,
    serviceAccountName=TEXT,
    tolerations=ListOf(_TOLERATION),
    topologySpreadConstraints=ListOf(_SPREAD),
    volumes=ListOf(_VOLUME),
    workloadRef=ANY,
)


def _object(**known: Shape) -> Fields:
    return _fields(growing=True, apiVersion=TEXT, kind=TEXT, metadata=_METADATA, **known)


def _workload(unread: str, status: Shape = Leaf.UNREAD, /, **known: Shape) -> Fields:
    template = _fields(metadata=_METADATA, spec=_POD_SPEC)
    spec = _fields(unread, growing=True, selector=_SELECTOR, template=template, **known)
    return _object(spec=spec, status=status)


_CLAIM = _object(spec=MapOf(ANY), status=MapOf(ANY))
_JOB_STATUS = _fields(
    "active completionTime failed ready startTime terminating uncountedTerminatedPods",
    growing=True,
    succeeded=COUNT,
    completedIndexes=TEXT,
    failedIndexes=TEXT,
    conditions=ListOf(MapOf(Leaf.PROSE)),
)

ANY_OBJECT = _object()
SHAPES = {
    "Pod": _object(spec=_POD_SPEC, status=MapOf(ANY)),
    "Node": _object(
        spec=_fields(
            "configSource externalID podCIDR podCIDRs providerID",
            growing=True,
            taints=ListOf(_fields("timeAdded", key=TEXT, value=TEXT, effect=_EFFECT)),
            unschedulable=BOOL,
        ),
        status=_fields(
            """addresses conditions config daemonEndpoints declaredFeatures features nodeInfo phase
            runtimeHandlers volumesAttached volumesInUse""",
            growing=True,
            allocatable=_AMOUNTS,
            capacity=_AMOUNTS,
            images=ANY,
        ),
    ),
    "PersistentVolumeClaim": _CLAIM,
    "PersistentVolume": _object(spec=MapOf(ANY), status=MapOf(ANY)),
    "PriorityClass": _object(
        value=INTEGER, globalDefault=BOOL, preemptionPolicy=_PREEMPTION, description=Leaf.UNREAD
    ),
    "PodDisruptionBudget": _object(
        spec=_fields(
            "unhealthyPodEvictionPolicy",
            growing=True,
            selector=_SELECTOR,
            minAvailable=TEXT,
            maxUnavailable=TEXT,
        ),
        status=MapOf(ANY),
    ),
    "Deployment": _workload(
        "minReadySeconds paused progressDeadlineSeconds revisionHistoryLimit strategy",
        replicas=COUNT,
    ),
    "ReplicaSet": _workload("minReadySeconds", replicas=COUNT),
    "StatefulSet": _workload(
        """minReadySeconds persistentVolumeClaimRetentionPolicy podManagementPolicy
        revisionHistoryLimit serviceName updateStrategy""",
        replicas=COUNT,
        ordinals=_fields(start=COUNT),
        volumeClaimTemplates=ListOf(_CLAIM),
    ),
    "Job": _workload(
        """activeDeadlineSeconds backoffLimit backoffLimitPerIndex managedBy
        maxFailedIndexes podFailurePolicy podReplacementPolicy successPolicy
        ttlSecondsAfterFinished""",
        _JOB_STATUS,
        parallelism=COUNT,
        completions=COUNT,
        completionMode=("NonIndexed", "Indexed"),
        suspend=BOOL,
        manualSelector=BOOL,
    ),
}

# A scalar at or directly under one of these is text, however it is written: `driver: 550.50`.
TEXT_KEYS = frozenset(
    """allocatable allocatedResources annotations capacity image key labels limits matchLabels
    maximumVolumeSize name namespace namespaces nodeName nodeSelector overhead requests
    resourceVersion selector storageClassName uid value values""".split()  # noqa: SIM905
)
