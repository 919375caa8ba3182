"""The config file's settings for samples of load, which no flag gives."""

from yarl import URL

from policysched._cli.options import values
from policysched._cli.options.given import GivenSettings
from policysched._files import read_config
from policysched._live import LoadSources, Prometheus
from policysched._model import SAMPLE_LIFE_SECONDS


def read_load_config(path: str | None) -> LoadSources:
    return load_sources(GivenSettings({}, None if path is None else read_config(path)))


def load_sources(given: GivenSettings) -> LoadSources:
    defaults = LoadSources()
    interval, timeout = _pace(given, "nodeUsage", defaults.usage_interval, defaults.usage_timeout)
    return LoadSources(interval, timeout, _prometheus(given))


def _prometheus(given: GivenSettings) -> Prometheus | None:
    address = given.get("prometheus.address", _address, None)
    if address is None:
        return None
    defaults = Prometheus(address, given.get("prometheus.queries", dict, {}))
    token_file, ca_file = given.path("prometheus.bearerTokenFile"), given.path("prometheus.caFile")
    user = given.get("prometheus.basicAuth.username", str, "")
    password_file = given.path("prometheus.basicAuth.passwordFile")
    if token_file and password_file:
        raise given.error("prometheus.basicAuth", "give bearerTokenFile or basicAuth, not both")
    if ca_file and not address.startswith("https:"):
        raise given.error("prometheus.caFile", "it has no effect unless the address is https")
    interval, timeout = _pace(given, "prometheus", defaults.interval, defaults.timeout)
    return Prometheus(
        address,
        defaults.queries,
        node_label=given.get("prometheus.nodeLabel", str, defaults.node_label),
        interval=interval,
        timeout=timeout,
        bearer_token_file=token_file,
        basic_auth=(user, password_file) if password_file else None,
        ca_file=ca_file,
    )


def _pace(given: GivenSettings, part: str, interval: float, timeout: float) -> tuple[float, float]:
    interval = given.get(f"{part}.interval", values.positive_duration, interval)
    timeout = given.get(f"{part}.timeout", values.positive_duration, timeout)
    if interval + timeout >= SAMPLE_LIFE_SECONDS:
        message = (
            f"an interval of {interval:g}s and a timeout of {timeout:g}s must add up to less than "
            f"{SAMPLE_LIFE_SECONDS:g}s, after which a sample is missing"
        )
        raise given.error(f"{part}.{'interval' if interval >= timeout else 'timeout'}", message)
    return interval, timeout


def _address(text: str) -> str:
    """No message quotes it, as it may hold a password."""
    if "@" in text:
        raise ValueError("it must hold no credentials; give them in basicAuth or bearerTokenFile")
    expected = ValueError("it must be an http(s) URL, such as http://prometheus.monitoring:9090")
    try:
        url = URL(text)
        (url.raw_host or "").encode("idna")  # as the resolver will
    except ValueError:
        raise expected from None
    if url.scheme not in ("http", "https") or not url.host or any(map(str.isspace, text)):
        raise expected
    if url.query_string or url.fragment or url.path.rstrip("/").endswith("/api/v1/query"):
        raise ValueError("it must end before /api/v1/query, and have no ? or #")
    return str(url).rstrip("/")
