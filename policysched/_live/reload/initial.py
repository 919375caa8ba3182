"""The ConfigMap `NAME-initial`: the policies that a fresh install starts with.

`kubectl apply` cannot create an object and then leave it alone. So the manifests hold only this
one, and the scheduler creates `NAME` from it.
"""

import logging
from http import HTTPStatus

from policysched._kube import (
    Client,
    ConfigMap,
    ConfigMapMetadata,
    StatusError,
    create_configmap,
    read_configmap,
)
from policysched._live.reload import last_applied

log = logging.getLogger(__name__)

_SUFFIX = "-initial"


async def create_from_initial(client: Client, namespace: str, name: str) -> None:
    """Does nothing if there are no initial policies, or if somebody else creates it first."""
    initial = await read_configmap(client, namespace, name + _SUFFIX)
    if initial is None:
        return
    annotations = last_applied.listing(initial.data)
    metadata = ConfigMapMetadata(namespace, name, annotations=annotations)
    try:
        await create_configmap(client, ConfigMap(metadata, initial.data, initial.binary_data))
    except StatusError as error:
        if error.status != HTTPStatus.CONFLICT:
            raise
    else:
        log.info("created ConfigMap %s/%s from %s", namespace, name, initial.metadata.name)
