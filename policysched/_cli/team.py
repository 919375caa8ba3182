"""Finds what the scheduler has published about a namespace's queues, with rights only there."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from policysched import _api
from policysched._cli import inputs
from policysched._cli.options import values
from policysched._files import InputError, advice
from policysched._live import read_team_views
from policysched._model import instant
from policysched._output.queues import QueuesOutput

_OVERDUE = timedelta(minutes=30)


def team_queues(
    namespace: str,
    names: Sequence[str],
    scheduler_names: Sequence[str],
    kubeconfig: str | None,
    context: str | None,
) -> QueuesOutput:
    _api.parsed("--namespace", namespace, values.namespace_name)  # it becomes part of a URL
    views = inputs.call_cluster(
        kubeconfig, context, lambda at: read_team_views(at, namespace, scheduler_names, inputs.warn)
    )
    views = [each for each in views if each.queues]
    if not views:
        raise InputError(
            f"the scheduler has published no queue in namespace {namespace}. It does so soon after "
            "a pod there joins one. Name another namespace with --namespace"
        )
    queues, at = [queue for each in views for queue in each.queues], min(e.at for e in views)
    known = [each.name or "" for each in queues]
    for name in names:
        if name not in known:
            raise InputError(f'namespace {namespace} has no queue "{name}"; {advice(name, known)}')
    if datetime.now(UTC) - at > _OVERDUE:
        inputs.warn(f"these figures are from {instant(at.timestamp())}; is the scheduler running?")
    return QueuesOutput(
        queues=[each for each in queues if not names or each.name in names],
        pools=[],
        gpus_outside_queues=None,
        namespace=namespace,
        as_of=instant(at.timestamp()),
        jobs_left_out=sum(each.jobs_left_out for each in views),
    )
