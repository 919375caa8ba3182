import pytest
import yaml

from policysched._kube.credentials import CredentialSource
from policysched._kube.errors import CredentialsError


def test_an_empty_token_file_is_an_error_and_not_an_anonymous_login(tmp_path):
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": "http://127.0.0.1:1"}}],
        "users": [{"name": "u", "user": {"tokenFile": "token"}}],
    }
    (tmp_path / "config").write_text(yaml.safe_dump(config))
    source = CredentialSource(str(tmp_path / "config"), None)

    (tmp_path / "token").write_text("")
    with pytest.raises(CredentialsError, match="its tokenFile token is empty"):
        source.load()
    (tmp_path / "token").write_text("secret\n")
    assert source.load().authorization == "Bearer secret"
