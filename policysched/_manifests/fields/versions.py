"""The beta versions of `resource.k8s.io`, converted to v1 as the API server would."""

from typing import Any

from policysched._files import Document
from policysched._manifests.fields.check import describe

_GROUP = "resource.k8s.io"
_KINDS = ("DeviceClass", "ResourceClaim", "ResourceClaimTemplate", "ResourceSlice")
_VERSIONS = ("v1", "v1beta2", "v1beta1")  # the first two have the same fields


def convert_to_v1(document: Document, body: dict[str, Any]) -> None:
    """`body` is the document's tidy copy. What is malformed in it is left for the decoder."""
    group, _, version = body.get("apiVersion", "").partition("/")
    if group != _GROUP or body["kind"] not in _KINDS:
        return
    if version not in _VERSIONS:
        problem = f"{group}/{version} is not read; use one of {', '.join(_VERSIONS)}"
        raise document.error(f"{describe(document)}: {problem}", ["apiVersion"])
    if version != "v1beta1":
        return

    def refuse(what: str) -> Exception:
        problem = f"in {group}/v1beta1 {what}; is its apiVersion meant to be {group}/v1?"
        return document.error(f"{describe(document)}: {problem}", ["apiVersion"])

    for device in _entries(body, "spec", "devices"):
        if device.keys() - {"name", "basic"} or not isinstance(device.get("basic", {}), dict):
            raise refuse('a device has only a name, and a mapping "basic" with all the rest')
        device |= device.pop("basic", {})
    spec = body.get("spec", {}) if body["kind"] == "ResourceClaimTemplate" else body
    for request in _entries(spec, "spec", "devices", "requests"):
        if "exactly" in request:
            raise refuse('a request has no field "exactly"')
        rest = {key: request.pop(key) for key in request.keys() - {"name", "firstAvailable"}}
        if any(rest.values()):  # beside firstAvailable, the API server gives an empty class name
            request["exactly"] = rest


def _entries(value: Any, *path: str) -> list[dict[str, Any]]:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
