"""Where the API server is and who we are, by way of the official client's loaders."""

import logging
import os
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from kubernetes import client, config  # type: ignore[import-untyped,unused-ignore]

from policysched._kube.errors import CredentialsError
from policysched._kube.kubeconfig import Headers, Kubeconfig, existing_files, proxy_from_environment

_DEFAULT_KUBECONFIG = "~/.kube/config"


@dataclass(frozen=True, slots=True)
class Credentials:
    server: str
    authorization: str | None = field(repr=False)
    impersonation: Headers
    tls: ssl.SSLContext
    tls_server_name: str | None
    proxy: str | None


class CredentialSource:
    """Looks where kubectl does: the given file, $KUBECONFIG, ~/.kube/config, then the pod."""

    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        named = kubeconfig or os.environ.get("KUBECONFIG")
        self._paths = named or _DEFAULT_KUBECONFIG
        self._context = context
        self.in_cluster = (
            not (named or context or existing_files(self._paths))
            and "KUBERNETES_SERVICE_HOST" in os.environ
        )
        self._origin = (
            "the pod's service account" if self.in_cluster else f"kubeconfig {self._paths}"
        )
        self._kubeconfig: Kubeconfig | None = None
        self._server: str | None = None
        self._tls: tuple[object, ssl.SSLContext] | None = None
        self._issued: tuple[object, Any] | None = None  # the files, and what their plugin gave

    def expire(self) -> None:
        """Makes the next `load` run the exec plugin, even if its last token has not expired."""
        self._issued = None

    def load(self) -> Credentials:
        """Reads the files afresh. It blocks, for as long as an exec plugin takes."""
        try:
            with _logged_errors_raised():
                return self._credentials(self._configuration())
        except Exception as error:  # a malformed file makes the loader raise almost anything
            cause = " ".join(str(error).split())
            if isinstance(error, TypeError | AttributeError | KeyError):
                cause = f"it is not laid out as a kubeconfig ({cause})"
            raise CredentialsError(f"cannot use {self._origin}: {cause}") from error

    def namespace(self) -> str | None:
        """The one that the context names, once `load` has accepted the kubeconfig."""
        return self._kubeconfig.context.get("namespace") if self._kubeconfig else None

    def _configuration(self) -> Any:
        loaders: Any = config
        configuration = client.Configuration()
        configuration.host = ""  # the default, localhost, would hide a cluster with no server
        if self.in_cluster:
            loaders.load_incluster_config(configuration, try_refresh_token=False)
            return configuration
        if not (files := existing_files(self._paths)):
            raise ValueError("no such file; name one with --kubeconfig or $KUBECONFIG")
        self._kubeconfig = kubeconfig = Kubeconfig(files, self._context)
        # Pinned, so that a later `kubectl config use-context` does not change who we are.
        self._context = kubeconfig.context_name
        if (issued := self._issued) and issued[0] == kubeconfig.contents:
            return issued[1]  # it runs the plugin again by itself, once its token has expired
        kubeconfig.configure(configuration)
        if configuration.api_key and "exec" in kubeconfig.user:
            self._issued = (kubeconfig.contents, configuration)
        return configuration

    def _credentials(self, configuration: Any) -> Credentials:
        server = configuration.host
        url = urlsplit(server)
        if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
            raise ValueError(f"the cluster's server must be an http(s) URL, not {server!r}")
        self._server = self._server or server
        if server != self._server:
            raise ValueError(f"its server changed from {self._server} to {server}")
        token = configuration.auth_settings().get("BearerToken", {}).get("value")
        if token and not token.strip().isprintable():
            raise ValueError("the token holds a line break or a control character")
        kubeconfig = self._kubeconfig
        proxy = kubeconfig.cluster.get("proxy-url") if kubeconfig else None
        proxy = proxy or proxy_from_environment(url)
        if proxy and urlsplit(proxy).scheme not in ("http", "https"):
            raise ValueError("only an http(s) proxy is supported")
        return Credentials(
            server=server,
            authorization=token.strip() if token else None,
            impersonation=kubeconfig.impersonation_headers() if kubeconfig else (),
            tls=self._tls_context(configuration),
            tls_server_name=configuration.tls_server_name if url.scheme == "https" else None,
            proxy=proxy,
        )

    def _tls_context(self, configuration: Any) -> ssl.SSLContext:
        """The same object while the files stay the same: connections are pooled by it."""
        files = (configuration.ssl_ca_cert, configuration.cert_file, configuration.key_file)
        material = (configuration.verify_ssl, [file and Path(file).read_bytes() for file in files])
        if self._tls is None or self._tls[0] != material:
            context = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
            # Python 3.13's strict mode refuses the authorities of many older clusters.
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # an intermediate CA will do
            if not configuration.verify_ssl:
                context.check_hostname = False
                context.verify_mode = ssl.CERT_NONE
            if configuration.cert_file:
                context.load_cert_chain(configuration.cert_file, configuration.key_file)
            self._tls = (material, context)
        return self._tls[1]


@contextmanager
def _logged_errors_raised() -> Iterator[None]:
    """The loader only logs a failed exec plugin, and then carries on as nobody."""
    errors: list[str] = []
    thread = threading.get_ident()

    def intercept(record: logging.LogRecord) -> bool:
        if record.levelno < logging.ERROR or record.thread != thread:
            return True
        errors.append(record.getMessage())
        return False

    logging.getLogger().addFilter(intercept)
    try:
        yield
    finally:
        logging.getLogger().removeFilter(intercept)
    if errors:
        raise ValueError(f"its credential plugin failed: {errors[0]}")
