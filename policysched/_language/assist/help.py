"""The few words that an editor shows about a field, a function, a keyword or a `let`."""

from typing import NamedTuple

from policysched._language.assist.cursor import Defined
from policysched._language.check.bundle import Analysis
from policysched._language.check.loops import DOMAIN_TOTALS, LOOPS
from policysched._language.check.types import FUNCTIONS
from policysched._language.checked import TableOf, is_list
from policysched._language.fields import FIELDS, POD_SETS, RESOURCES, Shape, members, resource_type
from policysched._language.syntax import tree as syntax

BUILT_IN_FUNCTIONS = tuple(dict.fromkeys([*FUNCTIONS, *LOOPS, "domain"]))
KEYWORDS = {
    "policy": "A set of rules, for every pod or for those that its `when` chooses.",
    "when": "Chooses the pods that a policy governs, or the nodes that a pool takes.",
    "let": "Names a value or a function, from here to the end of the policy or file.",
    "export": "Lets every file of the bundle use this `let`.",
    "filter": "Removes the nodes where this is false.",
    "reason": "Your own words for the message of a pod that this rule keeps waiting, or expels.",
    "wait": "Nobody is evicted to make this filter pass.",
    "prefer": "Keeps the nodes that have the best value: true, or the highest.",
    "score": "Favours nodes with a high value. Scores are scaled from 0 to 100, and added.",
    "raw": "Turns the scaling of this score off.",
    "weight": "Multiplies a score, or sets a queue's share beside its siblings. The default is 1.",
    "order": "Within a priority, the waiting pod with the highest value goes first.",
    "gang": "Places a group of pods together or not at all.",
    "minAvailable": "No member is bound until this many exist and fit together.",
    "within": "Node label keys, tried in turn. The members' nodes share one value of the label.",
    "subgroup": "Keeps the members of a gang that have the same value in one domain.",
    "role": "Gives the members of a gang that have the same value a minimum of their own.",
    "queue": "`queue NAME { ... }` declares a queue, and `queue by` names the queue of a pod.",
    "guarantee": "What the queue's pods can take back from other queues.",
    "limit": "The most that the pods in and beneath the queue may request in all.",
    "keep": "The part of the guarantee that is never lent, even while it is idle.",
    "parent": "The queue above this one. Its guarantee and limit are for all those beneath it.",
    "priority": "Among sibling queues, the higher is served first and gives back last.",
    "pool": "`pool NAME when ...` names a set of nodes. A node is in the first pool that takes it.",
    "reclaim": "With `reclaim fairShare`, a queue may also evict to reach its fair share.",
    "halfLife": "How soon the queue's past usage counts for half. The default is `7d`.",
    "runsFor": "The pod's time limit.",
    "protect": "While this is true, the running pod is not evicted.",
    "evict": "Among equal victims, the highest value goes first. Negative values are costs.",
    "movable": "While this is true, the running pod may be moved to make room for another job.",
    "expel": "Evicts the running pod once this is true. No pod is placed where it is true at once.",
}
_KEYS = {Shape.VALUE: "", Shape.MAP: "[key]", Shape.METHOD: "(key)", Shape.RESOURCES: ".RESOURCE"}
_DOMAIN = "The nodes that have this node's value of a label."


class Help(NamedTuple):
    signature: str  # in the language, with its type after a colon
    doc: str = ""  # in Markdown


def words_after(path: str) -> list[str]:
    """What can follow `path` and a dot. Besides the registry's roots, there is `domain`."""
    if path == "domain":
        return ["pods", *DOMAIN_TOTALS]
    if field := FIELDS.get(_in_registry(path)):
        return list(field.resources or RESOURCES) if field.shape is Shape.RESOURCES else []
    return [*members(path), *["pods"] * (path in POD_SETS)]


def of_path(path: str) -> Help | None:
    owner, _, word = path.rpartition(".")
    if owner and word not in words_after(owner):
        return None
    shown = path.replace("domain.", "domain(key).")
    if word == "pods" and owner in POD_SETS:
        return Help(shown, f"The pods that are placed in this {owner}, for `count` and the like.")
    if field := FIELDS.get(_in_registry(path)):
        shown += _KEYS[field.shape]
        type_ = "number or bytes" if field.shape is Shape.RESOURCES else field.type.value
    elif field := FIELDS.get(_in_registry(owner)):
        type_ = resource_type(RESOURCES[word]).value
    else:
        words = ", ".join(f"`{each}`" for each in words_after(path))
        return Help(shown, f"It has {words}.") if words else None
    if path.startswith("domain."):
        total = f"The total of `{_in_registry(path)}` over the nodes that share this one's label."
        return Help(f"{shown}: {type_}?", f"{total} It can be missing.")
    if field.optional:
        return Help(f"{shown}: {type_}?", f"{field.doc} It can be missing.")
    return Help(f"{shown}: {type_}", field.doc)


def of_function(name: str) -> Help:
    forms = [("domain(key)", _DOMAIN)] if name == "domain" else []
    if function := FUNCTIONS.get(name):
        gives = function.gives.value if function.gives else "the arguments' type"
        forms.append((f"{function.usage}: {gives}", function.doc))
    if name in LOOPS:
        forms.append(LOOPS[name])
    return Help("\n".join(form for form, _ in forms), " ".join(doc for _, doc in forms))


class Definitions:
    def __init__(self, analysis: Analysis) -> None:
        self._files = analysis.files
        self._values = {each.name: each.value for each in analysis.lets}

    def help(self, name: str, defined: Defined) -> Help:
        if (let := defined.let) is None:
            if defined.kind == "parameter":
                return Help(name, "A parameter. It has the type of each call's argument.")
            return Help(f"{name}: pod", "Each pod of the loop in turn.")
        signature = f"{'export ' * let.is_exported}let {heading(let)}"
        if let.parameters is None and (value := self._values.get(let.name)):
            kind = "table of " if isinstance(value, TableOf) else "list of " * is_list(value)
            signature += f": {kind}{value.type.value}"
        return Help(signature, self._comment(let))

    def of_declaration(self, declaration: syntax.Queue | syntax.Pool) -> Help:
        """It is shown as it was written."""
        span = declaration.span
        lines = self._files[span.file].lines[span.line - 1 : span.end_line]
        lines[-1] = lines[-1][: span.end_column - 1]
        return Help("\n".join(lines)[span.column - 1 :], self._comment(declaration))

    def _comment(self, statement: syntax.Node) -> str:
        """The comment lines just above it or, without any, the comment that ends its line."""
        file = self._files[statement.span.file]
        first = last = statement.span.line - 1
        while first > 0 and file.lines[first - 1].lstrip().startswith("#"):
            first -= 1
        lines = file.lines[first:last] or [
            each.text for each in file.tree.comments if each.span.line == statement.span.end_line
        ]
        return "\n".join(line.strip().lstrip("#").strip() for line in lines)


def heading(let: syntax.Let) -> str:
    if let.parameters is None:
        return let.name.text
    return f"{let.name.text}({', '.join(each.text for each in let.parameters)})"


def _in_registry(path: str) -> str:
    return f"node{path.removeprefix('domain')}" if path.startswith("domain.") else path
