"""Values over the nodes that share a label: `domain(k)`."""

from collections.abc import Callable
from math import nan

import numpy as np

from policysched._compiler.scope import Evaluate, Scope, Value, without_local_changes
from policysched._model import Coded, Floats, Tally
from policysched._plugins import Attempt


def in_domains(by_node: Callable[[Coded], Floats], attempt: Attempt, key: Value) -> Value:
    """`by_node` is given the label's column. The value is missing where a node lacks the label."""
    if type(key) is not Coded:
        if key is None:
            return nan
        domains = attempt.nodes.label(key)
        return np.where(domains.present(), by_node(domains), nan)
    # In a what-if, a key chosen by a cluster-wide figure can differ from node to node.
    values = np.full(len(key.codes), nan)
    for code in np.unique(key.codes).tolist():
        each = in_domains(by_node, attempt, key.dictionary.values[code])
        values = np.where(key.codes == code, each, values)
    return values


def compile_total(key: Evaluate, amount: Evaluate) -> Evaluate:
    def evaluate(scope: Scope) -> Value:
        attempt, own = scope.attempt, amount(scope)
        plain = without_local_changes(attempt)
        shared = own if plain is attempt else amount(Scope(plain))
        return in_domains(Tally(shared, own - shared).in_domain, attempt, key(scope))

    return evaluate
