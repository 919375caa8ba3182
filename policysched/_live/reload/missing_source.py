"""Creates the policies' ConfigMap, on a fresh install or after a tool has pruned it.

A deployment tool cannot create an object and then leave it alone. So the manifests hold only
`NAME-initial`, the policies that a fresh install starts with, and the scheduler creates `NAME`.
"""

import logging
from http import HTTPStatus

from policysched._compiler import Bundle
from policysched._kube import (
    Client,
    ConfigMap,
    ConfigMapMetadata,
    Resource,
    StatusError,
    create_configmap,
    read_configmap,
)
from policysched._live.reload import last_applied

log = logging.getLogger(__name__)

_SUFFIX = "-initial"


async def create_source(client: Client, place: Resource, in_force: Bundle | None) -> None:
    """Does nothing if there is nothing to put in it, or if somebody else creates it first."""
    namespace, name = place.namespace, place.name
    if in_force is not None:
        files, origin = dict(in_force.sources), f"bundle {in_force.hash}"
    elif initial := await read_configmap(client, namespace, name + _SUFFIX):
        files, origin = initial.data, initial.metadata.name
    else:
        return
    metadata = ConfigMapMetadata(namespace, name, annotations=last_applied.listing(files))
    try:
        await create_configmap(client, ConfigMap(metadata, files))
    except StatusError as error:
        if error.status != HTTPStatus.CONFLICT:
            raise
    else:
        log.info("created ConfigMap %s/%s from %s", namespace, name, origin)
