"""Makes pods of a table's jobs, each only when it arrives."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from functools import lru_cache, partial

import msgspec
from msgspec.structs import replace

from policysched._model import (
    DEVICE_GPUS,
    GPU_PARTS,
    KINDS,
    Amounts,
    FrozenMap,
    Node,
    Object,
    Owner,
    Pod,
    Record,
    decode_pod,
)
from policysched._trace.events import Arrival, Put, TraceEvent
from policysched._trace.table.cells import LEAST_UNIX_TIME, MOST_PODS, quote
from policysched._trace.table.gpus import NO_SHAREABLE_GPU, GpuSupply, gpu_supply
from policysched._trace.table.jobs import Jobs, Template

_A_MONDAY = datetime(2024, 1, 1, tzinfo=UTC).timestamp()
# It replaces pods as a Job does. A kind that we read would make rules wait for its object.
_CONTROLLER = "TableJob"


class TableTrace:
    nodes: Collection[str] = ()

    def __init__(self, table: Jobs, epoch: float | None) -> None:
        epoch = table.epoch if epoch is None else epoch
        self._rows = sorted(table.rows)
        self.start, self.arrivals = self._rows[0].submit, len(self._rows)
        self.warnings = table.warnings
        if table.has_dates or (epoch is None and self.start >= LEAST_UNIX_TIME):
            self.epoch = 0.0
        else:
            self.epoch = _A_MONDAY if epoch is None else epoch

    def events(self, beside: Sequence[Object]) -> Iterator[TraceEvent]:
        known = {each.name for each in beside if each.kind == "Namespace"}
        for name in sorted({row.template.namespace for row in self._rows} - known):
            yield Put(self.start, _namespace(name))
        supply = gpu_supply(beside)
        if supply.device_class:
            yield Put(self.start, supply.device_class)
        pod_of = lru_cache(4096)(partial(_pod, supply))
        cpus = _usual_cpus(beside)
        gangs: set[tuple[str, str]] = set()
        for row in self._rows:
            template = _on_nodes_of(cpus, row.template)
            pod = replace(
                pod_of(template),
                active_deadline=row.deadline,
                urgency=row.urgency,
                uid=str(row.position),
                name=row.name,
                created=self.epoch + row.submit,
                arrival=row.position,
                owner=Owner(_CONTROLLER, row.name, f"job-{row.position}", controller=True),
            )
            pods = [pod] if template.pods == 1 else _gang_of(pod, template.pods, gangs)
            for index in range(template.odd_gpus):
                larger = pod_of(_with_odd_gpu(template))
                pods[index] = replace(pods[index], spec=larger.spec, resources=larger.resources)
            for index in range(len(pods)) if template.is_share else ():
                pods[index], claim = supply.sharing(pods[index], template.gpu)
                yield Put(row.submit, claim)
            yield Arrival(
                row.submit,
                pods,
                row.duration,
                row.position,
                row.name,
                share=float(template.gpu) * template.is_share,
                checkpoint=template.checkpoint,
                restart=template.restart,
            )

    def sizes(self, beside: Sequence[Object]) -> Collection[Amounts]:
        supply, cpus = gpu_supply(beside), _usual_cpus(beside)
        templates = {id(row.template): row.template for row in self._rows}
        plain = {
            each._replace(namespace="", labels=(), annotations=(), checkpoint=None, restart=None)
            for each in templates.values()
        }
        plain |= {_with_odd_gpu(each) for each in plain if each.odd_gpus}
        return {_size(supply, _on_nodes_of(cpus, each)) for each in plain}

    def warnings_on(self, beside: Sequence[Object]) -> list[str]:
        supply, shares = gpu_supply(beside), sum(row.template.is_share for row in self._rows)
        types = Counter(each for row in self._rows for each in row.template.gpu_types)
        warnings = [
            f"jobs that ask for the GPU type {quote(each)} take any GPU ({count:,} here), "
            f"as no node's label {supply.product_label} names it"
            for each, count in types.items()
            if supply.of_types([each]) == (supply.resource, [])
        ]
        if shares and not supply.can_share:
            never = f"jobs that ask for part of a GPU never start ({shares:,} here)"
            warnings.append(f"{never}, as {NO_SHAREABLE_GPU}")
        return warnings

    def has_pod(self, uid: str) -> bool:
        return False


def _namespace(name: str) -> Record:
    metadata = {"name": name, "labels": {"kubernetes.io/metadata.name": name}}
    namespace = KINDS["Namespace"].decode(msgspec.json.encode({"metadata": metadata}))
    assert isinstance(namespace, Record)
    return namespace


def _usual_cpus(objects: Sequence[Object]) -> int:
    """Of the commonest node."""
    sizes = Counter(e.allocatable.get("cpu", 0) // 1000 for e in objects if isinstance(e, Node))
    return max(max(sizes, key=lambda size: (sizes[size], size), default=1), 1)


def _on_nodes_of(cpus: int, template: Template) -> Template:
    if not template.is_divisible:
        return template
    return template.divided(min(math.ceil(template.cpu / cpus), MOST_PODS))


def _with_odd_gpu(template: Template) -> Template:
    return template._replace(gpu=template.gpu + 1)


def _size(supply: GpuSupply, template: Template) -> Amounts:
    requests = _pod(supply, template).requests
    share = {DEVICE_GPUS: int(template.gpu * GPU_PARTS)}
    return FrozenMap({**requests, **share}) if template.is_share else requests


def _pod(supply: GpuSupply, template: Template) -> Pod:
    gpu_resource, products = supply.of_types(template.gpu_types)
    term = {
        "matchExpressions": [{"key": supply.product_label, "operator": "In", "values": products}]
    }
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    has_gpus = template.gpu or template.odd_gpus
    whole = 0 if template.is_share else template.gpu
    amounts = {"cpu": template.cpu, "memory": template.memory, gpu_resource: whole}
    requests = {name: f"{math.ceil(each * 1000)}m" for name, each in amounts.items() if each}
    manifest = {
        "metadata": {
            "namespace": template.namespace,
            "labels": dict(template.labels),
            "annotations": dict(template.annotations),
        },
        "spec": {
            "schedulerName": "policysched",
            "priority": template.priority,
            "terminationGracePeriodSeconds": math.ceil(template.grace),
            "containers": [{"name": "job", "image": "job", "resources": {"requests": requests}}],
            # As the ExtendedResourceToleration admission plugin would add.
            "tolerations": [{"key": supply.resource, "operator": "Exists"}] if has_gpus else [],
            **({"affinity": {"nodeAffinity": required}} if products else {}),
        },
    }
    return decode_pod(msgspec.json.encode(manifest))


def _gang_of(pod: Pod, size: int, taken: set[tuple[str, str]]) -> list[Pod]:
    group = f"{pod.name}#{pod.arrival}" if (pod.namespace, pod.name) in taken else pod.name
    taken.add((pod.namespace, group))
    labels = FrozenMap({**pod.labels, "groupName": group, "minAvailable": str(size)})
    return [
        replace(pod, uid=f"{pod.uid}-{index}", name=f"{pod.name}-{index}", labels=labels)
        for index in range(size)
    ]
