"""The annotation that tells `kubectl apply` which keys it may remove.

A policy file that we write must be listed in it, or it would stay in force beside the next ones
that the site applies.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

_ANNOTATION = "kubectl.kubernetes.io/last-applied-configuration"


def listing(keys: Iterable[str]) -> dict[str, str]:
    """The annotations for a new ConfigMap."""
    applied = {"apiVersion": "v1", "kind": "ConfigMap", "data": dict.fromkeys(keys, "")}
    return {_ANNOTATION: msgspec.json.encode(applied).decode()}


def also_listing(annotations: Mapping[str, str], keys: Iterable[str]) -> dict[str, str]:
    """The annotations to change. There are none unless `kubectl apply` has written the object."""
    try:
        applied = msgspec.json.decode(annotations.get(_ANNOTATION, ""), type=dict[str, Any])
        listed = msgspec.convert(applied.get("data") or {}, dict[str, Any])
    except msgspec.DecodeError:
        return {}
    if not (missing := {key: "" for key in keys if key not in listed}):
        return {}
    return {_ANNOTATION: msgspec.json.encode(applied | {"data": listed | missing}).decode()}
