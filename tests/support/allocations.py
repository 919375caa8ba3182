"""Judges the device claims that an API server holds. It shares no code with the product."""

import re
from collections import Counter, defaultdict

_UNITS = {"": 1, "m": 0.001, "k": 10**3, "M": 10**6, "G": 10**9}
_UNITS |= {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}


def results_of(claim):
    allocation = claim.get("status", {}).get("allocation", {})
    return allocation.get("devices", {}).get("results", [])


def given_twice(slices, claims):
    """The devices that several claims have whole, or whose shares exceed a capacity."""
    capacities = {
        (each["spec"]["driver"], each["spec"]["pool"]["name"], device["name"]): device.get(
            "capacity"
        )
        for each in slices
        for device in each["spec"].get("devices", ())
    }
    uses = defaultdict(list)
    for claim in claims:
        for each in results_of(claim):
            if not each.get("adminAccess"):
                uses[each["driver"], each["pool"], each["device"]].append(each)
    return sorted(device for device, used in uses.items() if _is_over(capacities[device], used))


def without_their_devices(pods, claims):
    """The bound pods with a claim that is not reserved for them, or is on another node."""
    by_name = {(e["metadata"]["namespace"], e["metadata"]["name"]): e for e in claims}

    def has(pod, name):
        claim = by_name[pod["metadata"]["namespace"], name]
        reserved = {each["uid"] for each in claim["status"].get("reservedFor", ())}
        return pod["metadata"]["uid"] in reserved and pod["spec"]["nodeName"] in _reached_by(claim)

    bound = [pod for pod in pods if pod["spec"].get("nodeName")]
    return [e["metadata"]["name"] for e in bound if not all(has(e, n) for n in _claim_names(e))]


def check_devices(api):
    """For clusters whose pools are named after their nodes, or select them by the label `host`."""
    pods, claims = api.list("Pod"), api.list("ResourceClaim")
    assert not given_twice(api.list("ResourceSlice"), claims)
    assert not without_their_devices(pods, claims)


def _reached_by(claim):
    selector = claim["status"].get("allocation", {}).get("nodeSelector", {})
    for term in selector.get("nodeSelectorTerms", ()):
        for each in term.get("matchExpressions", ()):
            if each["key"] == "host":
                return each["values"]
    pools = {each["pool"] for each in results_of(claim)}
    return pools if len(pools) == 1 else ()


def _claim_names(pod):
    status = pod["status"]
    entries = [*pod["spec"].get("resourceClaims", ()), *status.get("resourceClaimStatuses", ())]
    entries.append(status.get("extendedResourceClaimStatus", {}))
    return filter(None, (each.get("resourceClaimName") for each in entries))


def _is_over(capacity, uses):
    if not all("shareID" in each for each in uses):
        return len(uses) > 1
    used = Counter()
    for each in uses:
        used.update({name: _number(amount) for name, amount in each["consumedCapacity"].items()})
    return any(amount > _number(capacity[name]["value"]) for name, amount in used.items())


def _number(quantity):
    digits, unit = re.fullmatch(r"([\d.]+)(\D*)", quantity).groups()
    return float(digits) * _UNITS[unit]
