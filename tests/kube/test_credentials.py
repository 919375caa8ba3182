import pytest
import yaml

from policysched._kube import CredentialSource
from policysched._kube.errors import CredentialsError

SERVER = "https://127.0.0.1:1"


def kubeconfig(user=None, cluster=None, current="first"):
    users = {"first": user or {"token": "one"}, "second": {"token": "two"}}
    return yaml.safe_dump(
        {
            "clusters": [{"name": "c", "cluster": cluster or {"server": SERVER}}],
            "users": [{"name": name, "user": user} for name, user in users.items()],
            "contexts": [{"name": n, "context": {"cluster": "c", "user": n}} for n in users],
            "current-context": current,
        }
    )


@pytest.fixture
def path(tmp_path):
    return tmp_path / "config"


def test_switching_kubectl_to_another_context_does_not_change_who_we_are(path):
    path.write_text(kubeconfig())
    source = CredentialSource(str(path), None)
    first = source.load()
    path.write_text(kubeconfig(current="second"))
    assert source.load() == first
    assert first.authorization == "Bearer one"
    assert "Bearer" not in repr(first)


def test_another_servers_token_is_never_taken(path):
    path.write_text(kubeconfig())
    source = CredentialSource(str(path), None)
    source.load()
    path.write_text(kubeconfig(cluster={"server": "https://127.0.0.1:2"}))
    with pytest.raises(CredentialsError, match="server changed"):
        source.load()


def test_the_proxy_and_the_tls_server_name_are_read(path):
    cluster = {"server": SERVER, "proxy-url": "http://127.0.0.1:2", "tls-server-name": "api"}
    path.write_text(kubeconfig(cluster=cluster))
    credentials = CredentialSource(str(path), None).load()
    assert (credentials.proxy, credentials.tls_server_name) == ("http://127.0.0.1:2", "api")


def test_the_service_account_is_used_only_when_there_is_no_kubeconfig(path, monkeypatch):
    monkeypatch.setenv("HOME", str(path.parent))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.delenv("KUBECONFIG", raising=False)
    assert CredentialSource(None, None).in_cluster
    assert not CredentialSource(str(path), None).in_cluster
    monkeypatch.setenv("KUBECONFIG", str(path))
    assert not CredentialSource(None, None).in_cluster


@pytest.mark.parametrize(
    ("text", "saying"),
    [
        (None, "no such file"),
        ("", "empty"),
        ("a: [", "line 1"),
        ("just words", "not laid out as a kubeconfig"),
        (kubeconfig(current="absent"), "absent"),
        (kubeconfig(cluster={"insecure-skip-tls-verify": True}), "http(s) URL"),
        (kubeconfig(cluster={"server": "https://127.0.0.1:port"}), "port"),
        (kubeconfig(cluster={"server": SERVER, "certificate-authority": "ca.crt"}), "ca.crt"),
        (kubeconfig(cluster={"server": SERVER, "proxy-url": "socks5://127.0.0.1:2"}), "proxy"),
        (kubeconfig(user={"token": "a\nb"}), "line break"),
        (kubeconfig(user={"as": "a\nb"}), "line break"),
        (kubeconfig(user={"as": "a", "as-groups": "b"}), "as-groups"),
        (kubeconfig(current=""), "--context"),
        (kubeconfig(user={"exec": {"apiVersion": "v1", "command": "false"}}), "plugin failed"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_unusable_kubeconfig_is_one_line_that_names_it(path, text, saying):
    if text is not None:
        path.write_text(text)
    with pytest.raises(CredentialsError) as caught:
        CredentialSource(str(path), None).load()
    [line] = str(caught.value).splitlines()
    assert saying in line.removeprefix(f"cannot use kubeconfig {path}: ")
    assert str(path) in line


@pytest.mark.parametrize(
    ("server", "no_proxy", "is_direct"),
    [
        ("api.example.test", "", False),
        ("api.example.test", "*", True),
        ("api.example.test", "other.test, EXAMPLE.test", True),
        ("api.example.test", "ample.test,", False),
        ("api.example.test", ".example.test", True),
        ("api.example.test", "*.example.test", True),
        ("example.test", ".example.test", False),
        ("example.test", "example.test:443", True),
        ("example.test:6443", "example.test:443", False),
        ("192.0.2.7", "192.0.2.0/24", True),
        ("192.0.2.7", "192.0.2.128/25,2.7", False),
        ("[2001:db8::7]:6443", "2001:db8::/32", True),
        ("[2001:db8::7]:6443", "[2001:db8::7]:6443", True),
        ("[2001:db8::7]", "192.0.2.0/24", False),
        ("127.0.0.2", "", True),
        ("localhost", "", True),
    ],
)
def test_no_proxy_is_read_as_go_reads_it(path, monkeypatch, server, no_proxy, is_direct):
    """Loading credentials opens no connection, so these servers are never contacted."""
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:2")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    monkeypatch.delenv("no_proxy", raising=False)
    path.write_text(kubeconfig(cluster={"server": f"https://{server}"}))
    proxy = CredentialSource(str(path), None).load().proxy
    assert proxy == (None if is_direct else "http://127.0.0.1:2")


def test_an_empty_token_file_is_an_error_and_not_an_anonymous_login(path):
    path.write_text(kubeconfig(user={"tokenFile": "token"}))
    source = CredentialSource(str(path), None)

    path.with_name("token").write_text("")
    with pytest.raises(CredentialsError, match="its tokenFile token is empty"):
        source.load()
    path.with_name("token").write_text("secret\n")
    assert source.load().authorization == "Bearer secret"
