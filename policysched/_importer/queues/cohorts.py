"""Kueue's tree of cohorts, which decides the most that each ClusterQueue can ever use."""

from collections import Counter
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from policysched._importer.queues.declarations import ancestors
from policysched._importer.settings import Setting

FlavorResource = tuple[str, str]


class Quota(NamedTuple):
    nominal: Fraction = Fraction(0)
    borrowing_limit: Fraction | None = None
    lending_limit: Fraction | None = None


@dataclass(slots=True)
class Member:
    """A ClusterQueue or a cohort."""

    quotas: dict[FlavorResource, Quota] = field(default_factory=dict)
    parent: "Member | None" = None
    lent_by_children: dict[FlavorResource, Fraction] = field(default_factory=dict)

    def most(self, key: FlavorResource) -> Fraction:
        """What it can use while all the others are idle."""
        own, limit = self._own(key), self.quotas.get(key, Quota()).borrowing_limit
        if self.parent is None:
            return own
        most = own - self._lent(key) + self.parent.most(key)
        return most if limit is None else min(most, own + limit)

    def lend_to(self, parent: "Member") -> None:
        """Its own children must have lent to it already."""
        self.parent = parent
        for key in {*self.quotas, *self.lent_by_children}:
            parent.lent_by_children[key] = parent.lent_by_children.get(key, 0) + self._lent(key)

    def _own(self, key: FlavorResource) -> Fraction:
        return self.quotas.get(key, Quota()).nominal + self.lent_by_children.get(key, 0)

    def _lent(self, key: FlavorResource) -> Fraction:
        limit = self.quotas.get(key, Quota()).lending_limit
        return self._own(key) if limit is None else min(limit, self._own(key))


def cohort_of(cluster_queue: Setting) -> Setting:
    is_early = cluster_queue["apiVersion"].text().endswith("/v1beta1")
    return cluster_queue["spec"]["cohort" if is_early else "cohortName"]


def read_tree(cluster_queues: dict[str, Setting], cohorts: dict[str, Setting]) -> dict[str, Member]:
    """The ClusterQueues by name. A cohort needs no object of its own."""
    inner = {name: Member(_quotas(root["spec"])) for name, root in cohorts.items()}
    leaves = {name: Member(_quotas(root["spec"])) for name, root in cluster_queues.items()}
    for name, root in cluster_queues.items():
        if cohort := cohort_of(root).text(""):
            leaves[name].lend_to(inner.setdefault(cohort, Member()))
            cohort_of(root).warn(
                "each queue's limit is the most that its cohort could give it, but the cohort has "
                "no total of its own: its queues borrow any idle room, and reclaim from any queue"
            )
    parents = {}
    for name, root in cohorts.items():
        is_early = root["apiVersion"].text().endswith("/v1alpha1")
        parents[name] = root["spec"]["parent" if is_early else "parentName"]
        if (weight := root["spec"]["fairSharing"]["weight"]) and weight.quantity() != 1:
            weight.warn("a cohort does not become a queue, so its weight is left out")
    chains = {name: ancestors(name, parents) for name in cohorts}
    for name in sorted(cohorts, key=lambda name: -len(chains[name])):
        if chains[name]:
            inner[name].lend_to(inner.setdefault(chains[name][0], Member()))
    return leaves


def _quotas(spec: Setting) -> dict[FlavorResource, Quota]:
    quotas = {}
    for group in spec["resourceGroups"].items():
        group["coveredResources"].items()  # each flavor lists them again
        for flavor in group["flavors"].items():
            for each in flavor["resources"].items():
                key = flavor["name"].text(), each["name"].text()
                if key in quotas:
                    raise each.error(f"gives a second quota of {key[1]} in the flavor {key[0]}")
                limits = (each["borrowingLimit"], each["lendingLimit"])
                quota = Quota(
                    each["nominalQuota"].quantity(), *(e.quantity() if e else None for e in limits)
                )
                if quota.lending_limit is not None:
                    each["lendingLimit"].warn(
                        "it lowers the other queues' limits, but no room is kept idle; "
                        "a queue gets its guarantee back by evicting borrowers"
                    )
                quotas[key] = quota
    if any(flavors > 1 for flavors in Counter(resource for _, resource in quotas).values()):
        spec["resourceGroups"].warn("a resource's quotas in several flavors are added up into one")
    return quotas
