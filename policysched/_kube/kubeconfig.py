"""Reads kubeconfig files and the proxy variables by kubectl's rules.

The official Python client differs: it takes the last `current-context` of several files, refuses
an empty file, and ignores impersonation. So it is given only the entries that are chosen here.
"""

import ipaddress
import os
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, quote

import msgspec
import yaml
from kubernetes.config import kube_config  # type: ignore[import-untyped,unused-ignore]

Headers = tuple[tuple[str, str], ...]


class _Impersonation(msgspec.Struct):
    user: str = msgspec.field(default="", name="as")
    uid: str = msgspec.field(default="", name="as-uid")
    groups: list[str] = msgspec.field(default_factory=list, name="as-groups")
    extra: dict[str, list[str]] = msgspec.field(default_factory=dict, name="as-user-extra")


def existing_files(paths: str) -> list[Path]:
    """The files of a list such as $KUBECONFIG. A missing one is no error."""
    named = (os.path.expanduser(path) for path in paths.split(os.pathsep))  # noqa: PTH111
    return [Path(path).absolute() for path in named if os.path.exists(path)]  # noqa: PTH110


class Kubeconfig:
    """One context of several files. The first file to set a name or `current-context` wins."""

    def __init__(self, files: list[Path], context: str | None) -> None:
        self.contents = {file: file.read_bytes() for file in files}
        self._documents = {file: _parse(file, text) for file, text in self.contents.items()}
        self._documents_as_read = deepcopy(self._documents)
        if not any(self._documents.values()):
            raise ValueError("it is empty")
        chosen = (document.get("current-context") for document in self._documents.values())
        self.context_name: str = context or next(filter(None, chosen), "")
        if not self.context_name:
            raise ValueError("it sets no current-context; name one with --context")
        self.context, _ = self._find("context", self.context_name)
        self.cluster, self._cluster_file = self._find("cluster", self.context.get("cluster"))
        self.user: dict[str, Any] = {}
        self._user_file = self._cluster_file
        with suppress(_UndefinedError):  # kubectl then goes on without credentials
            self.user, self._user_file = self._find("user", self.context.get("user"))

    def configure(self, configuration: Any) -> None:
        """Has the official client fill in the server and credentials. It may run a plugin."""
        library: Any = kube_config
        user = dict(self.user)
        if "tokenFile" in user and (self._user_file.parent / user["tokenFile"]).is_file():
            user.pop("token", None)
        if os.sep in (command := user.get("exec", {}).get("command", "")):
            user["exec"] = user["exec"] | {"command": str(self._user_file.parent / command)}

        def section(kind: str, fields: dict[str, Any], file: Path) -> list[Any]:
            # Relative paths in an entry start from the file that defines it.
            return [library.ConfigNode(kind, {"name": kind, kind: fields}, str(file))]

        chosen = {
            "contexts": [{"name": "context", "context": {"cluster": "cluster", "user": "user"}}],
            "clusters": section("cluster", self.cluster, self._cluster_file),
            "users": section("user", user, self._user_file),
        }
        library.KubeConfigLoader(
            chosen, "context", config_base_path=None, config_persister=self._save
        ).load_and_set(configuration)
        # It is empty for a moment while it is rewritten, and no token would make us anonymous.
        if "tokenFile" in user and not configuration.api_key:
            raise ValueError(f"its tokenFile {user['tokenFile']} is empty")

    def impersonation_headers(self) -> Headers:
        wanted = msgspec.convert(self.user, _Impersonation)
        headers = [("Impersonate-User", wanted.user), ("Impersonate-Uid", wanted.uid)]
        headers += [("Impersonate-Group", group) for group in wanted.groups]
        for key, values in wanted.extra.items():
            headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
        headers = [(name, value) for name, value in headers if value]
        if headers and not wanted.user:
            raise ValueError("its user has as-uid, as-groups or as-user-extra, but no `as`")
        if not all(value.isprintable() for _, value in headers):
            raise ValueError("a name to impersonate holds a line break or a control character")
        return tuple(headers)

    def _find(self, kind: str, name: str | None) -> tuple[dict[str, Any], Path]:
        """The fields of the first such entry, less the empty ones, and the file that holds it."""
        for file, document in self._documents.items():
            for entry in document.get(f"{kind}s") or ():
                if entry["name"] == name:
                    fields = entry.get(kind) or {}
                    return {key: value for key, value in fields.items() if value}, file
        raise _UndefinedError(f"it has no {kind} named {name!r}")

    def _save(self) -> None:
        """Called when an `auth-provider` has renewed its tokens, as the old ones may be void."""
        for file, document in self._documents.items():
            if document != self._documents_as_read[file]:
                file.write_text(yaml.safe_dump(document), encoding="utf-8")


class _UndefinedError(ValueError):
    pass


def _parse(file: Path, content: bytes) -> Any:
    try:
        return yaml.safe_load(content) or {}
    except yaml.YAMLError as error:
        raise ValueError(f"{file.name} is not YAML: {error}") from error


def proxy_from_environment(server: SplitResult) -> str | None:
    """As in Go, upper case wins, ALL_PROXY is not read, and loopback is never proxied."""
    proxy = _variable(f"{server.scheme}_proxy")
    exemptions = f"127.0.0.0/8,::1,localhost,{_variable('no_proxy')}".lower().split(",")
    if not proxy or any(_exempts(entry.strip(), server) for entry in exemptions):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _exempts(entry: str, server: SplitResult) -> bool:
    """An entry of NO_PROXY is `*`, a CIDR, or an address or a domain with an optional port."""
    host = server.hostname or ""
    port = server.port or (443 if server.scheme == "https" else 80)
    pattern = entry.removesuffix(f":{port}").strip("[]")
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        domain = pattern.removeprefix("*").removeprefix(".")
        return entry == "*" or host == pattern or (bool(domain) and host.endswith(f".{domain}"))
    try:
        return address in ipaddress.ip_network(pattern, strict=False)
    except ValueError:
        return entry == "*"
