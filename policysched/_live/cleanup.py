"""Removes what a scheduler that is gone has left on nodes and in ConfigMaps."""

from collections.abc import Callable, Collection
from contextlib import aclosing
from http import HTTPStatus

import tenacity

from policysched._kube import (
    ConfigMapMetadata,
    CredentialSource,
    KubeError,
    Resource,
    Timeouts,
    connect,
    delete_configmap,
    has_status,
    list_pages,
    mark_node,
    write_rests,
)
from policysched._live.options import FromConfigMap
from policysched._live.snapshot import decoded
from policysched._live.teams import stored
from policysched._live.writers.eviction import pace
from policysched._live.writers.retries import with_retries
from policysched._model import KINDS, Node

_again_on_conflict = tenacity.retry(
    retry=tenacity.retry_if_exception(
        lambda error: isinstance(error, KubeError) and has_status(error, HTTPStatus.CONFLICT)
    ),
    stop=tenacity.stop_after_attempt(10),
    reraise=True,
)


async def clean_up(
    credentials: CredentialSource,
    policies: FromConfigMap,
    scheduler_names: Collection[str],
    warn: Callable[[str], None],
) -> tuple[int, int]:
    """Returns how many nodes it has unmarked, and how many teams' views it has deleted."""
    kind, unmark = KINDS["Node"], with_retries(_again_on_conflict(mark_node))
    marked, rested = [], []
    async with connect(credentials, Timeouts()) as client:
        async with aclosing(list_pages(client, Resource.of(kind))) as pages:
            async for page in pages:
                for node in decoded(kind, page.items or [], warn):
                    assert isinstance(node, Node)
                    if node.mark and node.mark.is_by(scheduler_names):
                        marked.append(node.name)
                    if node.rested and node.rested.is_by(scheduler_names):
                        rested.append(node.name)
        for name in marked:
            await unmark(client, name, scheduler_names, is_held=False)
        for name in rested:
            await with_retries(write_rests)(client, name, None)
        views = await stored.in_all_namespaces(client, policies.name + stored.SUFFIX)
        for each in views:
            await with_retries(delete_configmap)(client, each.metadata)
        paced = ConfigMapMetadata(policies.namespace, policies.name + pace.SUFFIX)
        await with_retries(delete_configmap)(client, paced)
    return len({*marked, *rested}), len(views)
