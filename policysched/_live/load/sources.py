"""Where each thing that a rule can read is polled."""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial

from policysched._compiler import Bundle
from policysched._kube import Client
from policysched._live.load.node_metrics import NotServedError, fetch_usage
from policysched._live.load.prometheus import fetch_query
from policysched._live.load.reading import USAGE, PollError, Reading, Source, Subject
from policysched._live.options import LoadSources
from policysched._model import LoadSample


def read_by(bundle: Bundle) -> list[Subject]:
    return [USAGE] * bundle.reads_usage + [Subject(name) for name in sorted(bundle.metrics_read)]


def configured(client: Client, config: LoadSources) -> dict[Subject, Source]:
    usage = partial(fetch_usage, client)
    sources = [Source(USAGE, usage, config.usage_interval, config.usage_timeout)]
    if server := config.prometheus:
        for name in server.queries:
            fetch = partial(fetch_query, server, name)
            sources.append(Source(Subject(name), fetch, server.interval, server.timeout))
    return {source.subject: source for source in sources}


def without_query(subject: Subject, config: LoadSources) -> Reading:
    if config.prometheus:
        known = f"it has {', '.join(sorted(config.prometheus.queries))}"
        problem = PollError("the config file has no query of that name", known)
    else:
        problem = PollError("no config file (--config) names a Prometheus and its queries")
    return Reading(subject.missing(), problem)


def describe(subject: Subject, reading: Reading) -> str:
    return f"{subject} is missing{'' if reading.has_failed else ' for some nodes'}"


async def poll_once(
    client: Client,
    config: LoadSources,
    warn: Callable[[str], None],
    bundles: Iterable[Bundle] | None = None,
) -> list[LoadSample]:
    """What the bundles read or, with none, all that is to be had."""
    sources = configured(client, config)

    async def poll(subject: Subject) -> Reading:
        source = sources.get(subject)
        return await source.poll() if source else without_query(subject, config)

    subjects = [*sources] if bundles is None else [s for each in bundles for s in read_by(each)]
    polls = {subject: poll(subject) for subject in dict.fromkeys(subjects)}
    samples: list[LoadSample] = []
    for subject, reading in zip(polls, await asyncio.gather(*polls.values()), strict=True):
        is_expected = bundles is None and isinstance(reading.problem, NotServedError)
        if reading.problem and not is_expected:
            warn(f"{describe(subject, reading)}: {reading.problem}")
        samples += (each for each in reading.samples if each.values)
    return samples
