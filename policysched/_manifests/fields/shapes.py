"""The fields of the kinds that people write by hand, wherever a typo could change a result.

Those of pods and nodes come from the types that decode them.
"""

from policysched._model import (
    Fields,
    Leaf,
    ListOf,
    MapOf,
    Metadata,
    Shape,
    Toleration,
    WireNode,
    WirePod,
    WireSelector,
    fields_of,
)

TEXT, INTEGER, COUNT, BOOL, ANY = Leaf.TEXT, Leaf.INTEGER, Leaf.COUNT, Leaf.BOOL, Leaf.ANY
METADATA = fields_of(Metadata)
_SELECTOR = fields_of(WireSelector)
_POD = fields_of(WirePod).known
POD_SPEC = _POD["spec"]
TEMPLATE = Fields(metadata=METADATA, spec=POD_SPEC)


def api_object(**known: Shape) -> Fields:
    return Fields(growing=True, apiVersion=TEXT, kind=TEXT, **{"metadata": METADATA, **known})


def _workload(unread: str, status: Shape = Leaf.UNREAD, /, **known: Shape) -> Fields:
    spec = Fields(unread, growing=True, selector=_SELECTOR, template=TEMPLATE, **known)
    return api_object(spec=spec, status=status)


CLAIM = api_object(spec=MapOf(ANY), status=MapOf(ANY))
_JOB_STATUS = Fields(
    "active completionTime failed ready startTime terminating uncountedTerminatedPods",
    growing=True,
    succeeded=COUNT,
    completedIndexes=TEXT,
    failedIndexes=TEXT,
    conditions=ListOf(MapOf(Leaf.PROSE)),
)
_JOB = _workload(
    """backoffLimit backoffLimitPerIndex managedBy
    maxFailedIndexes podFailurePolicy podReplacementPolicy successPolicy
    ttlSecondsAfterFinished""",
    _JOB_STATUS,
    activeDeadlineSeconds=COUNT,
    parallelism=COUNT,
    completions=COUNT,
    completionMode=("NonIndexed", "Indexed"),
    suspend=BOOL,
    manualSelector=BOOL,
)
JOB_TEMPLATE = Fields(metadata=METADATA, spec=_JOB.known["spec"])
_AMOUNTS = MapOf(Leaf.QUANTITY)
_LIMIT = Fields(
    type=TEXT,
    default=_AMOUNTS,
    defaultRequest=_AMOUNTS,
    min=_AMOUNTS,
    max=_AMOUNTS,
    maxLimitRequestRatio=_AMOUNTS,
)

ANY_OBJECT = api_object()
SHAPES = {
    "Pod": api_object(**_POD),
    "Node": api_object(**fields_of(WireNode).known),
    "NodeMetrics": api_object(timestamp=Leaf.TIME, window=Leaf.UNREAD, usage=_AMOUNTS),
    "MetricSamples": api_object(timestamp=Leaf.TIME, values=MapOf(TEXT)),
    "PersistentVolumeClaim": CLAIM,
    "PersistentVolume": api_object(spec=MapOf(ANY), status=MapOf(ANY)),
    **dict.fromkeys(
        (
            "DeviceClass",
            "DeviceTaintRule",
            "ResourceClaim",
            "ResourceClaimTemplate",
            "ResourceSlice",
        ),
        CLAIM,
    ),
    "ComputeDomain": api_object(
        spec=Fields(
            "numNodes",
            growing=True,
            channel=Fields("allocationMode", growing=True, resourceClaimTemplate=Fields(name=TEXT)),
        ),
        status=Leaf.UNREAD,
    ),
    "PriorityClass": api_object(
        value=INTEGER,
        globalDefault=BOOL,
        preemptionPolicy=("PreemptLowerPriority", "Never"),
        description=Leaf.UNREAD,
    ),
    "LimitRange": api_object(spec=Fields(growing=True, limits=ListOf(_LIMIT))),
    "RuntimeClass": api_object(
        handler=Leaf.UNREAD,
        overhead=Fields(podFixed=_AMOUNTS),
        scheduling=Fields(nodeSelector=MapOf(TEXT), tolerations=ListOf(fields_of(Toleration))),
    ),
    "PodDisruptionBudget": api_object(
        spec=Fields(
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
        """minReadySeconds persistentVolumeClaimRetentionPolicy revisionHistoryLimit serviceName
        updateStrategy""",
        podManagementPolicy=TEXT,
        replicas=COUNT,
        ordinals=Fields(start=COUNT),
        volumeClaimTemplates=ListOf(CLAIM),
    ),
    "DaemonSet": _workload("minReadySeconds revisionHistoryLimit updateStrategy"),
    "Job": _JOB,
    "CronJob": api_object(
        spec=Fields(
            """concurrencyPolicy failedJobsHistoryLimit schedule startingDeadlineSeconds
            successfulJobsHistoryLimit timeZone""",
            growing=True,
            suspend=BOOL,
            jobTemplate=JOB_TEMPLATE,
        ),
        status=Leaf.UNREAD,
    ),
}

# A scalar at or directly under one of these is text, however it is written: `driver: 550.50`.
TEXT_KEYS = frozenset(
    """allocatable allocatedResources annotations capacity image key labels limits matchLabels
    maximumVolumeSize name namespace namespaces nodeName nodeSelector overhead requests
    resourceVersion selector storageClassName string uid value values""".split()  # noqa: SIM905
)
