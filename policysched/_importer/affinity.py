"""NodeAffinity's `addedAffinity`, and label selectors, as expressions."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable

from policysched._importer.resources import Lets
from policysched._importer.settings import Setting

_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")


def required_affinity(selector: Setting) -> str:
    terms = [_conditions(term) for term in selector["nodeSelectorTerms"].items()]
    terms = [term for term in terms if term]
    if not terms:
        selector.warn("it has no term with a requirement, so no node passes")
    joined = [" and ".join(term) for term in terms]
    if len(terms) > 1:
        joined = [f"({' and '.join(term)})" if len(term) > 1 else term[0] for term in terms]
    return " or ".join(joined) or "false"


def preferred_affinity(preferred: Setting, lets: Lets) -> str | None:
    """The name of a `let` that scores from 0 to 100. None if no term can match."""
    parts, most = [], 0
    by_value: dict[str, Counter[str]] = defaultdict(Counter)
    for entry in preferred.items():
        weight, term = entry["weight"].integer(100), entry["preference"]
        if not (conditions := _conditions(term)) or not weight:
            entry.drop("it has no weight or no requirement, so it is left out")
            continue
        parts.append(f"(if {' and '.join(conditions)} then {weight} else 0)")
        match term["matchExpressions"].items():
            case [first, *_] if first["operator"].value == "In":  # a label has only one value
                by_value[first["key"].text()].update(dict.fromkeys(_values(first), weight))
            case _:
                most += weight
    if not parts:
        return None
    most += sum(max(weights.values()) for weights in by_value.values())
    preferred.warn(
        f"the score is 100 at a weight of {most} and adds to the pod's own node affinity score, "
        "where kube-scheduler scales the two together to the best feasible node"
    )
    matched = lets.define("matched", " + ".join(parts))
    return lets.define("added_affinity", f"floor(100 * {matched} / {most})")


def label_conditions(selector: Setting, label: Callable[[str], str]) -> list[str]:
    """All that a label selector requires. `label` gives the expression that reads a key."""
    equal = selector["matchLabels"].entries()
    return [f"{label(key)} == {json.dumps(value.text())}" for key, value in equal.items()] + [
        _condition(label(each["key"].text()), each, _OPERATORS[:4])
        for each in selector["matchExpressions"].items()
    ]


def _conditions(term: Setting) -> list[str]:
    conditions = [
        _condition(f"node.labels[{json.dumps(each['key'].text())}]", each, _OPERATORS)
        for each in term["matchExpressions"].items()
    ]
    for each in term["matchFields"].items():
        each["key"].choice(["metadata.name"])
        conditions.append(_condition("node.name", each, ("In", "NotIn")))
    return conditions


def _condition(subject: str, requirement: Setting, operators: tuple[str, ...]) -> str:
    operator, values = requirement["operator"].choice(operators), _values(requirement)
    match operator, values:
        case "In" | "NotIn", [value]:
            return f"{subject} {'==' if operator == 'In' else '!='} {json.dumps(value)}"
        case "In" | "NotIn", [_, *_]:
            return f"{subject} {'in' if operator == 'In' else 'not in'} {json.dumps(values)}"
        case "Exists" | "DoesNotExist", []:
            return f"{'' if operator == 'Exists' else 'not '}has({subject})"
        case "Gt" | "Lt", [value] if re.fullmatch(r"[+-]?[0-9]{1,19}", value):
            requirement.warn('a label such as "1.5" is compared too, not only whole numbers')
            return f"number({subject}) {'>' if operator == 'Gt' else '<'} {int(value)}"
    needs = {"In": "a value", "NotIn": "a value", "Gt": "one integer", "Lt": "one integer"}
    raise requirement["values"].error(f"must hold {needs.get(operator, 'nothing')} for {operator}")


def _values(requirement: Setting) -> list[str]:
    return [value.text() for value in requirement["values"].items()]
