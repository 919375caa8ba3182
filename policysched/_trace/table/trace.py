"""Makes pods of a table's jobs, each only when it arrives."""

import math
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from functools import lru_cache, partial

import msgspec
from msgspec.structs import replace

from policysched._files import Source
from policysched._model import (
    DEVICE_GPUS,
    GPU_PARTS,
    KINDS,
    Amounts,
    FrozenMap,
    Object,
    Owner,
    Pod,
    Record,
    decode_pod,
)
from policysched._trace.events import Arrival, Put, TraceEvent
from policysched._trace.table.cells import LEAST_UNIX_TIME
from policysched._trace.table.gpus import NO_SHAREABLE_GPU, gpu_supply
from policysched._trace.table.rows import Row, Table, Template

_A_MONDAY = datetime(2024, 1, 1, tzinfo=UTC).timestamp()
# It replaces pods as a Job does. A kind that we read would make rules wait for its object.
_CONTROLLER = "TableJob"


class TableTrace:
    nodes: Collection[str] = ()

    def __init__(self, source: Source, epoch: float | None) -> None:
        table = Table(source)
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
        pod_of = lru_cache(4096)(partial(_pod, supply.resource))
        gangs: set[tuple[str, str]] = set()
        for row in self._rows:
            template = row.template
            pod = replace(
                pod_of(template),
                uid=str(row.position),
                name=row.name,
                created=self.epoch + row.submit,
                arrival=row.position,
                owner=Owner(_CONTROLLER, row.name, f"job-{row.position}", controller=True),
            )
            pods = [pod] if template.pods == 1 else _gang_of(pod, row, gangs)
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
        gpu, templates = (
            gpu_supply(beside).resource,
            {id(row.template): row.template for row in self._rows},
        )
        plain = {
            each._replace(namespace="", labels=(), annotations=(), checkpoint=None, restart=None)
            for each in templates.values()
        }
        return {_size(gpu, each) for each in plain}

    def warnings_on(self, beside: Sequence[Object]) -> list[str]:
        shares = sum(row.template.is_share for row in self._rows)
        if not shares or gpu_supply(beside).can_share:
            return []
        return [
            f"jobs that ask for part of a GPU never start ({shares:,} here), as {NO_SHAREABLE_GPU}"
        ]

    def has_pod(self, uid: str) -> bool:
        return False


def _namespace(name: str) -> Record:
    metadata = {"name": name, "labels": {"kubernetes.io/metadata.name": name}}
    namespace = KINDS["Namespace"].decode(msgspec.json.encode({"metadata": metadata}))
    assert isinstance(namespace, Record)
    return namespace


def _size(gpu_resource: str, template: Template) -> Amounts:
    requests = _pod(gpu_resource, template).requests
    share = {DEVICE_GPUS: int(template.gpu * GPU_PARTS)}
    return FrozenMap({**requests, **share}) if template.is_share else requests


def _pod(gpu_resource: str, template: Template) -> Pod:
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
            "tolerations": [{"key": gpu_resource, "operator": "Exists"}] if template.gpu else [],
        },
    }
    return decode_pod(msgspec.json.encode(manifest))


def _gang_of(pod: Pod, row: Row, taken: set[tuple[str, str]]) -> list[Pod]:
    group = f"{row.name}#{row.position}" if (pod.namespace, row.name) in taken else row.name
    taken.add((pod.namespace, group))
    labels = FrozenMap({**pod.labels, "groupName": group, "minAvailable": str(row.template.pods)})
    return [
        replace(pod, uid=f"{pod.uid}-{index}", name=f"{row.name}-{index}", labels=labels)
        for index in range(row.template.pods)
    ]
