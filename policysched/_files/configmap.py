"""A bundle as a ConfigMap manifest."""

import re
from collections.abc import Mapping
from pathlib import PurePath

import yaml

from policysched._files.policies import POLICY_SUFFIX
from policysched._files.text import InputError

MAX_CONFIGMAP_BYTES = 2**20
# Plain `kubectl apply` copies the object into an annotation, and annotations hold this much.
MAX_CLIENT_SIDE_APPLY_BYTES = 2**18

_KEY = re.compile(r"(?!\.\.)[-._a-zA-Z0-9]{1,253}")
_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_NAME = re.compile(rf"(?=.{{1,253}}\Z){_LABEL}(?:\.{_LABEL})*")
_NAMESPACE = re.compile(rf"(?=.{{1,63}}\Z){_LABEL}")
_TRAILING_SPACE = re.compile(r" +$", re.MULTILINE)


class _Dumper(yaml.SafeDumper):
    def analyze_scalar(self, scalar: str) -> yaml.emitter.ScalarAnalysis:
        # A literal block keeps tabs and trailing spaces exactly, though PyYAML declines to use it.
        analysis = super().analyze_scalar(scalar)
        plainer = _TRAILING_SPACE.sub("", scalar.replace("\t", " "))
        analysis.allow_block = super().analyze_scalar(plainer).allow_block
        return analysis

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = "|" if "\n" in text else None
        if any(line_break in text for line_break in "\x85\u2028\u2029") or text.startswith("\t"):
            style = '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def configmap_data(sources: Mapping[str, str]) -> dict[str, str]:
    """The texts by key, or an error for what the API server would refuse."""
    data = {}
    for name, text in sources.items():
        key = PurePath(name).name
        if not _KEY.fullmatch(key) or not key.endswith(POLICY_SUFFIX):
            raise InputError(
                f"{name}: rename it; a key of the ConfigMap ends in .pol and has only "
                "ASCII letters, digits, '-', '_' and '.'"
            )
        data[key] = text
    if (size := sum(len(text.encode()) for text in data.values())) > MAX_CONFIGMAP_BYTES:
        raise InputError(
            f"the bundle is {size:,} bytes, and a ConfigMap holds {MAX_CONFIGMAP_BYTES:,}"
        )
    return dict(sorted(data.items()))


def format_configmap(data: Mapping[str, str], namespace: str, name: str) -> str:
    for what, text, pattern in (("name", name, _NAME), ("namespace", namespace, _NAMESPACE)):
        if not pattern.fullmatch(text):
            raise InputError(
                f'"{text}" is not a valid {what}: use lower-case letters, digits and "-"'
            )
    manifest = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, "namespace": namespace},
        "data": dict(data),
    }
    return yaml.dump(manifest, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
