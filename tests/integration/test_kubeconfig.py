"""Given the same files and variables, we and the real kubectl are the same user of one server."""

import asyncio
import json
import os
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml

from policysched._kube import CredentialSource, KubeError, Timeouts, connect

SCHEDULER = "system:serviceaccount:policysched:policysched"
REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
REVIEW = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}


@pytest.fixture(autouse=True)
def _no_outside_settings(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def write(tmp_path):
    def write_file(name, content, encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(content if isinstance(content, str) else yaml.safe_dump(content), encoding)
        return path

    return write_file


@pytest.fixture
def whoami(binaries, monkeypatch):
    """Who the server takes both clients for, or None if both fail."""

    async def ours():
        try:
            async with connect(CredentialSource(None, None), Timeouts()) as client:
                return json.loads(await client.request("POST", REVIEWS, REVIEW))["status"]
        except KubeError:
            return None

    def ask(*files):
        monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, files)))
        command = [binaries / "kubectl", "create", "--raw", REVIEWS, "-f", "-"]
        result = subprocess.run(command, input=json.dumps(REVIEW), capture_output=True, text=True)
        theirs = None if result.returncode else json.loads(result.stdout)["status"]
        assert asyncio.run(ours()) == theirs, result.stderr
        return theirs and theirs["userInfo"]

    return ask


def section(kind, name, fields):
    return {f"{kind}s": [{"name": name, kind: fields}]}


def whole(name, cluster, user):
    context = section("context", name, {"cluster": name, "user": name})
    entries = section("cluster", name, cluster) | section("user", name, user) | context
    return entries | {"current-context": name}


@pytest.fixture
def server(shared_cluster):
    return {"server": shared_cluster.server, "certificate-authority": str(shared_cluster.ca_file)}


@pytest.fixture
def admin(shared_cluster):
    return {"token": shared_cluster.admin_token}


def test_the_first_file_to_say_something_wins(shared_cluster, server, admin, write, whoami):
    scheduler = {"token": shared_cluster.scheduler_token}
    dev = write("dev", whole("dev", server, scheduler))
    prod = write("prod", whole("prod", server, admin))
    assert whoami(dev, prod)["username"] == SCHEDULER
    assert whoami(prod, dev)["username"] == "admin"

    assert whoami(write("choice", {"current-context": "prod"}), dev, prod)["username"] == "admin"
    assert whoami(write("none", {"current-context": ""}), dev, prod)["username"] == SCHEDULER
    assert whoami(write("user", section("user", "dev", admin)), dev)["username"] == "admin"
    # An entry is taken whole: the later one adds no field to it.
    later = write("later", section("user", "prod", admin | {"as": "somebody"}))
    assert whoami(prod, later)["username"] == "admin"


def test_empty_and_missing_files_are_skipped_but_a_broken_one_is_not(server, admin, write, whoami):
    good = write("good", whole("a", server, admin))
    blanks = write("empty", ""), write("comment", "# nothing\n"), write("null", "users: null")
    assert whoami(*blanks, good.with_name("missing"), "", good, good)["username"] == "admin"
    assert whoami(good, write("broken", "a: [")) is None


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_opens(server, admin, write, whoami, encoding):
    text = yaml.safe_dump(whole("a", server, admin)).replace("\n", "\r\n")
    assert whoami(write("config", text, encoding))["username"] == "admin"


def test_paths_start_from_the_file_that_holds_the_entry(shared_cluster, admin, write, whoami):
    write("one/ca.crt", shared_cluster.ca_file.read_text())
    cluster = {"server": shared_cluster.server, "certificate-authority": "ca.crt"}
    rest = write("one/config", whole("a", cluster | {"certificate-authority-data": ""}, {}))

    write("two/token", admin["token"] + "\n")
    user = {"tokenFile": "token", "token": shared_cluster.scheduler_token}
    assert whoami(write("two/config", section("user", "a", user)), rest)["username"] == "admin"

    version = "client.authentication.k8s.io/v1"
    reply = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": admin})
    write("two/plugin", f"#!/bin/sh\necho '{reply}'\n").chmod(0o755)
    user = {"exec": {"apiVersion": version, "command": "./plugin", "interactiveMode": "Never"}}
    assert whoami(write("two/config", section("user", "a", user)), rest)["username"] == "admin"


def test_a_user_is_impersonated_with_uid_groups_and_extras(server, admin, write, whoami):
    extra = {"example.test/scopes": ["read", "write"], "100% sure": ["yes"]}
    details = {"as-uid": "7", "as-groups": ["one", "two"], "as-user-extra": extra}
    assert whoami(write("config", whole("a", server, admin | {"as": "zoë"} | details))) == {
        "username": "zoë",
        "uid": "7",
        "groups": ["one", "two", "system:authenticated"],
        "extra": extra,
    }
    assert whoami(write("config", whole("a", server, admin | details))) is None


class Handler(BaseHTTPRequestHandler):
    """As a server it knows one user. As a proxy it counts and refuses requests for a tunnel."""

    def do_POST(self):
        body = json.dumps({"status": {"userInfo": {"username": "anybody"}}}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
        self.rfile.read()  # closing with the request unread would reset the connection

    def do_CONNECT(self):
        self.server.tunnels += 1
        self.send_error(403)


@contextmanager
def serving(tls=None):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.tunnels = 0
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("variables", "is_direct"),
    [
        ({}, False),
        ({"NO_PROXY": "example.test, 0.0.0.0/8"}, True),
        ({"no_proxy": "0.0.0.0/8"}, True),
        ({"NO_PROXY": "0.0.0.128/25", "no_proxy": "*"}, False),
        ({"NO_PROXY": "0.0.0.0"}, True),
        ({"NO_PROXY": "0.0.0.0:1"}, False),
    ],
    ids=str,
)
def test_no_proxy(shared_cluster, server, admin, write, whoami, monkeypatch, variables, is_direct):
    # Neither client proxies 127.0.0.1. They do proxy 0.0.0.0, which leads to the same socket.
    address = {"server": f"https://0.0.0.0:{shared_cluster.port}", "tls-server-name": "127.0.0.1"}
    with serving() as proxy:
        for name, value in (variables | {"HTTPS_PROXY": f"127.0.0.1:{proxy.server_port}"}).items():
            monkeypatch.setenv(name, value)
        user = whoami(write("config", whole("a", server | address, admin)))
    assert (user is not None, proxy.tunnels) == (is_direct, 0 if is_direct else 2)


def test_an_intermediate_authority_can_be_the_trust_anchor(tmp_path, write, whoami):
    def issue(name, *more):
        command = [
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "ed25519",
            "-nodes",
            "-subj",
            f"/CN={name}",
        ]
        command += ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.crt", *more]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)

    issue("root")
    for name in ("intermediate", "unrelated"):
        issue(name, "-CA", "root.crt", "-CAkey", "root.key")
    signer = "-CA", "intermediate.crt", "-CAkey", "intermediate.key"
    issue("server", *signer, "-addext", "subjectAltName=IP:127.0.0.1")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "server.crt", tmp_path / "server.key")

    with serving(tls) as server:

        def trusting(authority):
            url = f"https://127.0.0.1:{server.server_port}"
            cluster = {"server": url, "certificate-authority": authority}
            return whoami(write("config", whole("a", cluster, {"token": "any"})))

        assert trusting("intermediate.crt") == {"username": "anybody"}
        assert trusting("unrelated.crt") is None
