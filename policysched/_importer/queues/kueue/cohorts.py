"""Kueue's tree of cohorts, and what each of its members has, lends and may use."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property

from policysched._importer.queues.declarations import Amounts, Declaration, ancestors
from policysched._importer.queues.kueue.quotas import FlavorResource, Group, Quota, read_groups
from policysched._importer.settings import Setting

_Quantities = dict[FlavorResource, Fraction]


@dataclass(eq=False)
class Member:
    """A ClusterQueue or a cohort. Its amounts are read once the tree is complete."""

    name: str
    origin: Setting  # for a cohort with no object, one that names it
    spec: Setting
    groups: list[Group]
    parent: "Member | None" = None
    children: list["Member"] = field(default_factory=list)

    @cached_property
    def quotas(self) -> dict[FlavorResource, Quota]:
        return {key: quota for group in self.groups for key, quota in group.quotas.items()}

    @cached_property
    def total(self) -> _Quantities:
        """Every nominal quota in and beneath it."""
        return self._nominal_and([child.total for child in self.children])

    @cached_property
    def lent(self) -> _Quantities:
        limits = {key: each.lending_limit for key, each in self.quotas.items()}
        return {
            key: own if (limit := limits.get(key)) is None else min(own, limit)
            for key, own in self._own.items()
        }

    @property
    def top(self) -> "Member":
        return self.parent.top if self.parent else self

    def most(self, key: FlavorResource) -> Fraction:
        """What it can use while all the others are idle."""
        return self._available(key) + self.total[key] - self._own[key]

    def beneath(self) -> Iterator["Member"]:
        yield self
        for child in self.children:
            yield from child.beneath()

    def declaration(self, counted: Callable[[FlavorResource], str | None]) -> Declaration:
        """`counted` gives our name for a quota. Quotas of one name add up."""

        def amounts(member: Member, of: Callable[[FlavorResource], Fraction]) -> Amounts:
            found: Amounts = {}
            for key in member.total:
                if name := counted(key):
                    found[name] = found.get(name, 0) + of(key)
            return found

        queue = Declaration(self.name, self.origin, limit=amounts(self, self.most))
        if self.quotas:  # otherwise the default is right
            queue.guarantee = amounts(self, self.total.__getitem__)
        if self.parent:
            queue.parent = self.parent.name
            above = amounts(self.parent, self.parent.most)
            queue.limit = {name: most for name, most in queue.limit.items() if most < above[name]}
            kept = amounts(self, self._kept)
            queue.keep = {name: amount for name, amount in kept.items() if amount}
        return queue

    @cached_property
    def _own(self) -> _Quantities:
        """What it has to use or to lend, without what its children keep."""
        return self._nominal_and([child.lent for child in self.children])

    def _nominal_and(self, below: list[_Quantities]) -> _Quantities:
        found = {key: each.nominal for key, each in self.quotas.items()}
        for key, amount in (each for amounts in below for each in amounts.items()):
            found[key] = found.get(key, 0) + amount
        return found

    def _available(self, key: FlavorResource) -> Fraction:
        own, limit = self._own[key], self.quotas.get(key, Quota()).borrowing_limit
        if self.parent is None:
            return own
        most = own - self.lent[key] + self.parent._available(key)
        return most if limit is None else min(most, own + limit)

    def _kept(self, key: FlavorResource) -> Fraction:
        if self.lent[key] == self._own[key]:
            return Fraction(0)
        inside = set(self.beneath())
        others = [e for e in self.top.beneath() if not e.children and e not in inside]
        if sum(key in each.total for each in others) > 1 and (origin := self.quotas[key].origin):
            origin["lendingLimit"].warn(
                "the room is kept idle, but if the nodes have more than the quotas add up to, "
                "several borrowers together can use the quota that it does not lend"
            )
        return self.total[key] - self.lent[key]


def read_tree(
    cluster_queues: dict[str, Setting], cohorts: dict[str, Setting]
) -> tuple[list[Member], list[Member]]:
    """The ClusterQueues, and the cohorts. A cohort needs no object of its own."""
    leaves, inner = (
        {name: Member(name, e, e["spec"], read_groups(e["spec"])) for name, e in each.items()}
        for each in (cluster_queues, cohorts)
    )
    parents = {name: _parent(root, "v1alpha1", "parent") for name, root in cohorts.items()}
    for name in cohorts:
        ancestors(name, parents)  # refuses a cycle
    links = [(each, _parent(each.origin, "v1beta1", "cohort")) for each in leaves.values()]
    for member, named in (*links, *zip(inner.values(), parents.values(), strict=True)):
        if name := named.name(""):
            no_spec = Setting(named.document, None)
            member.parent = inner.setdefault(name, Member(name, member.origin, no_spec, []))
            member.parent.children.append(member)
    for cohort in inner.values():
        while cohort.name in leaves or inner.get(cohort.name, cohort) is not cohort:
            cohort.name += "-cohort"
    return list(leaves.values()), list(inner.values())


def _parent(root: Setting, early_version: str, key: str) -> Setting:
    is_early = root["apiVersion"].text().endswith(early_version)
    return root["spec"][key if is_early else f"{key}Name"]
