"""The ConfigMap `NAME-initial`: the policies that a fresh install starts with.

`kubectl apply` cannot create an object and then leave it alone. So the manifests hold only this
one, and the scheduler creates `NAME` from it.
"""

import logging
from http import HTTPStatus

import msgspec

from policysched._kube import (
    Client,
    ConfigMap,
    ConfigMapMetadata,
    StatusError,
    create_configmap,
    read_configmap,
)

log = logging.getLogger(__name__)

_SUFFIX = "-initial"
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


async def create_from_initial(client: Client, namespace: str, name: str) -> None:
    """Does nothing if there are no initial policies, or if somebody else creates it first."""
    initial = await read_configmap(client, namespace, name + _SUFFIX)
    if initial is None:
        return
    # `kubectl apply` removes only the keys that this annotation lists. Without it, the initial
    # policies would stay in force beside the first ones that the site applies.
    applied = {"apiVersion": "v1", "kind": "ConfigMap", "data": dict.fromkeys(initial.data, "")}
    annotations = {_LAST_APPLIED: msgspec.json.encode(applied).decode()}
    metadata = ConfigMapMetadata(namespace, name, annotations=annotations)
    try:
        await create_configmap(client, ConfigMap(metadata, initial.data, initial.binary_data))
    except StatusError as error:
        if error.status != HTTPStatus.CONFLICT:
            raise
    else:
        log.info("created ConfigMap %s/%s from %s", namespace, name, initial.metadata.name)
