"""Reading and writing one ConfigMap."""

from collections.abc import Mapping
from http import HTTPStatus
from urllib.parse import urlencode

import msgspec

from policysched._kube.client import Client
from policysched._kube.errors import StatusError
from policysched._kube.resources import parse_reply


class ConfigMapMetadata(msgspec.Struct, rename="camel", omit_defaults=True):
    namespace: str
    name: str
    uid: str = ""
    resource_version: str = ""
    annotations: dict[str, str] = {}


class ConfigMap(msgspec.Struct, rename="camel", omit_defaults=True):
    metadata: ConfigMapMetadata
    data: dict[str, str] = {}
    binary_data: dict[str, str] = {}


async def read_configmap(client: Client, namespace: str, name: str) -> ConfigMap | None:
    path = f"/api/v1/namespaces/{namespace}/configmaps/{name}"
    try:
        return parse_reply(await client.request("GET", path), ConfigMap)
    except StatusError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        return None


async def create_configmap(client: Client, configmap: ConfigMap) -> None:
    """Conflicts if it exists."""
    collection = f"/api/v1/namespaces/{configmap.metadata.namespace}/configmaps"
    await client.request("POST", collection, configmap)


async def patch_configmap(
    client: Client,
    seen: ConfigMap,
    *,
    data: Mapping[str, str | None],
    binary_data: Mapping[str, str | None],
    annotations: Mapping[str, str],
) -> None:
    """Sets these keys, and removes those given as None. Conflicts if it is no longer as seen."""
    metadata = seen.metadata
    patch = {
        "metadata": {"resourceVersion": metadata.resource_version, "annotations": annotations},
        "data": data,
        "binaryData": binary_data,
    }
    path = f"/api/v1/namespaces/{metadata.namespace}/configmaps/{metadata.name}"
    await client.request("PATCH", path, patch, json_merge=True)


async def write_configmap(client: Client, configmap: ConfigMap) -> None:
    """Replaces it, or creates it."""
    collection = f"/api/v1/namespaces/{configmap.metadata.namespace}/configmaps"
    try:
        await client.request("PUT", f"{collection}/{configmap.metadata.name}", configmap)
    except StatusError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        await create_configmap(client, configmap)


async def apply_configmap(
    client: Client, configmap: ConfigMap, labels: Mapping[str, str], manager: str
) -> None:
    """Creates it, or sets this manager's keys. Unlike a POST, RBAC can allow it for one name."""
    namespace, name = configmap.metadata.namespace, configmap.metadata.name
    metadata = {"name": name, "labels": labels}
    body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": configmap.data}
    query = urlencode({"fieldManager": manager, "force": "true"})
    path = f"/api/v1/namespaces/{namespace}/configmaps/{name}?{query}"
    await client.request("PATCH", path, body, apply=True)


async def delete_configmap(client: Client, place: ConfigMapMetadata) -> None:
    path = f"/api/v1/namespaces/{place.namespace}/configmaps/{place.name}"
    try:
        await client.request("DELETE", path)
    except StatusError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
