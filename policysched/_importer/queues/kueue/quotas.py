"""The resource groups of a ClusterQueue or a cohort."""

from fractions import Fraction
from typing import NamedTuple

from policysched._importer.settings import Setting

FlavorResource = tuple[str, str]


class Quota(NamedTuple):
    nominal: Fraction = Fraction(0)
    borrowing_limit: Fraction | None = None
    lending_limit: Fraction | None = None
    origin: Setting | None = None


class Group(NamedTuple):
    """A pod that asks for any of its resources gets one of its flavors."""

    origin: Setting
    flavors: list[str]
    quotas: dict[FlavorResource, Quota]

    @property
    def resources(self) -> list[str]:
        return list(dict.fromkeys(resource for _, resource in self.quotas))


def read_groups(spec: Setting) -> list[Group]:
    groups: list[Group] = []
    for origin in spec["resourceGroups"].items():
        flavors = origin["flavors"].items()
        groups.append(group := Group(origin, [each["name"].name() for each in flavors], {}))
        for name, flavor in zip(group.flavors, flavors, strict=True):
            for each in flavor["resources"].items():
                key = name, each["name"].name()
                if any(key in other.quotas for other in groups):
                    raise each.error(f"gives a second quota of {key[1]} in the flavor {name}")
                limits = each["borrowingLimit"], each["lendingLimit"]
                borrowing, lending = (limit.quantity() if limit else None for limit in limits)
                group.quotas[key] = Quota(each["nominalQuota"].quantity(), borrowing, lending, each)
        covered = {each.name() for each in origin["coveredResources"].items()}
        if odd := covered.symmetric_difference(group.resources):
            raise origin["coveredResources"].error(f"and the flavors disagree about {min(odd)}")
    return groups
