"""The fields of other projects' workloads, by `KIND.GROUP`."""

from functools import partial

from policysched._manifests.fields.shapes import (
    ANY,
    BOOL,
    CLAIM,
    COUNT,
    JOB_TEMPLATE,
    METADATA,
    POD_SPEC,
    TEMPLATE,
    TEXT,
    api_object,
)
from policysched._model import Fields, Leaf, ListOf, MapOf, Shape

_fields = partial(Fields, growing=True)  # each of these projects adds fields in most releases
_RESOURCES = _fields("claims", limits=MapOf(Leaf.QUANTITY), requests=MapOf(Leaf.QUANTITY))


def _workload(spec: Shape) -> Fields:
    return api_object(spec=spec, status=MapOf(ANY))


def _kubeflow(unread: str, replicas: str, **known: Shape) -> Fields:
    scheduling = _fields(
        "minResources priorityClass queue scheduleTimeoutSeconds", minAvailable=COUNT
    )
    policy = _fields(
        "activeDeadlineSeconds backoffLimit cleanPodPolicy managedBy ttlSecondsAfterFinished",
        suspend=BOOL,
        schedulingPolicy=scheduling,
    )
    known[replicas] = MapOf(_fields("restartPolicy", replicas=COUNT, template=TEMPLATE))
    return _workload(Fields(unread, growing=True, runPolicy=policy, **known))


_JOB_SET = _fields(
    "failurePolicy managedBy successPolicy ttlSecondsAfterFinished",
    coordinator=_fields(replicatedJob=TEXT, jobIndex=COUNT, podIndex=COUNT),
    network=_fields("enableDNSHostnames publishNotReadyAddresses", subdomain=TEXT),
    suspend=BOOL,
    startupPolicy=_fields(startupPolicyOrder=("AnyOrder", "InOrder")),
    replicatedJobs=ListOf(
        _fields(name=TEXT, groupName=TEXT, replicas=COUNT, dependsOn=ANY, template=JOB_TEMPLATE)
    ),
)
_JOB_SET_TEMPLATE = Fields(metadata=METADATA, spec=_JOB_SET)
_RUNTIME = _workload(
    _fields(
        mlPolicy=_fields(
            "flux jax torch xgboost",
            numNodes=COUNT,
            mpi=_fields(
                "mpiImplementation numProcPerNode sshAuthMountPath", runLauncherAsNode=BOOL
            ),
        ),
        podGroupPolicy=_fields(coscheduling=MapOf(ANY), volcano=Fields(networkTopology=MapOf(ANY))),
        template=_JOB_SET_TEMPLATE,
    )
)
_TARGETS = ListOf(Fields(name=TEXT))
assert isinstance(POD_SPEC, Fields)
_TRAIN_JOB = _fields(
    "activeDeadlineSeconds initializer managedBy",
    suspend=BOOL,
    labels=MapOf(TEXT),
    annotations=MapOf(Leaf.PROSE),
    runtimeRef=Fields("apiGroup", name=TEXT, kind=("ClusterTrainingRuntime", "TrainingRuntime")),
    trainer=_fields(
        "args command env numProcPerNode", image=TEXT, numNodes=COUNT, resourcesPerNode=_RESOURCES
    ),
    podSpecOverrides=ListOf(Fields(growing=True, targetJobs=_TARGETS, **POD_SPEC.known)),
    podTemplateOverrides=ListOf(_fields(targetJobs=_TARGETS, metadata=METADATA, spec=POD_SPEC)),
    runtimePatches=ListOf(
        _fields("manager time", trainingRuntimeSpec=_fields(template=_JOB_SET_TEMPLATE))
    ),
)
_RAY_CLUSTER = _fields(
    """authOptions gcsFaultToleranceOptions headServiceAnnotations managedBy rayVersion
    upgradeStrategy""",
    suspend=BOOL,
    enableInTreeAutoscaling=BOOL,
    autoscalerOptions=_fields(
        """args command env envFrom idleTimeoutSeconds image imagePullPolicy securityContext
        upscalingMode version volumeMounts""",
        resources=_RESOURCES,
    ),
    headGroupSpec=_fields(
        "enableIngress headService labels rayStartParams replicas resources serviceType",
        template=TEMPLATE,
    ),
    workerGroupSpecs=ListOf(
        _fields(
            "idleTimeoutSeconds labels rayStartParams resources scaleStrategy",
            groupName=TEXT,
            replicas=COUNT,
            minReplicas=COUNT,
            maxReplicas=COUNT,
            numOfHosts=COUNT,
            suspend=BOOL,
            template=TEMPLATE,
        )
    ),
)
_RAY_JOB = _fields(
    """activeDeadlineSeconds backoffLimit deletionPolicy deletionStrategy entrypoint
    entrypointNumCpus entrypointNumGpus entrypointResources jobId managedBy metadata
    preRunningDeadlineSeconds runtimeEnv runtimeEnvYAML shutdownAfterJobFinishes submitterConfig
    ttlSecondsAfterFinished""",
    suspend=BOOL,
    submissionMode=TEXT,
    clusterSelector=MapOf(TEXT),
    rayClusterSpec=_RAY_CLUSTER,
    submitterPodTemplate=TEMPLATE,
)
_LEADER_WORKER_SET = _fields(
    "networkConfig rolloutStrategy",
    startupPolicy=TEXT,
    replicas=COUNT,
    leaderWorkerTemplate=_fields(
        "persistentVolumeClaimRetentionPolicy restartPolicy",
        size=COUNT,
        leaderTemplate=TEMPLATE,
        workerTemplate=TEMPLATE,
        subGroupPolicy=_fields(subGroupSize=COUNT, subGroupPolicyType=TEXT),
        volumeClaimTemplates=ListOf(CLAIM),
    ),
)
_VOLCANO_JOB = _fields(
    "maxRetry minSuccess plugins policies runningEstimate ttlSecondsAfterFinished",
    minAvailable=COUNT,
    queue=TEXT,
    schedulerName=TEXT,
    priorityClassName=TEXT,
    networkTopology=MapOf(ANY),
    volumes=ListOf(_fields("mountPath", volumeClaimName=TEXT, volumeClaim=MapOf(ANY))),
    tasks=ListOf(
        _fields(
            "maxRetry policies topologyPolicy",
            name=TEXT,
            replicas=COUNT,
            minAvailable=COUNT,
            dependsOn=ANY,
            partitionPolicy=_fields(
                "totalPartitions",
                partitionSize=COUNT,
                minPartitions=COUNT,
                networkTopology=MapOf(ANY),
            ),
            template=TEMPLATE,
        )
    ),
)

CUSTOM_SHAPES = {
    "PyTorchJob.kubeflow.org": _kubeflow(
        "nprocPerNode",
        "pytorchReplicaSpecs",
        elasticPolicy=_fields(
            """maxReplicas maxRestarts metrics nProcPerNode rdzvBackend rdzvConf rdzvHost rdzvId
            rdzvPort standalone""",
            minReplicas=COUNT,
        ),
    ),
    "TFJob.kubeflow.org": _kubeflow("enableDynamicWorker successPolicy", "tfReplicaSpecs"),
    "MPIJob.kubeflow.org": _kubeflow(
        """cleanPodPolicy mainContainer mpiImplementation runLauncherAsWorker slotsPerWorker
        sshAuthMountPath""",
        "mpiReplicaSpecs",
        launcherCreationPolicy=TEXT,
    ),
    "TrainJob.trainer.kubeflow.org": _workload(_TRAIN_JOB),
    "TrainingRuntime.trainer.kubeflow.org": _RUNTIME,
    "ClusterTrainingRuntime.trainer.kubeflow.org": _RUNTIME,
    "RayCluster.ray.io": _workload(_RAY_CLUSTER),
    "RayJob.ray.io": _workload(_RAY_JOB),
    "JobSet.jobset.x-k8s.io": _workload(_JOB_SET),
    "LeaderWorkerSet.leaderworkerset.x-k8s.io": _workload(_LEADER_WORKER_SET),
    "Job.batch.volcano.sh": _workload(_VOLCANO_JOB),
}
