"""Compiles checked policies into the filters and scores that the engine runs."""

from policysched._compiler.bundle import (
    Bundle,
    InvalidBundleError,
    Rules,
    bundle_hash,
    compile_bundle,
    compile_checked,
)
from policysched._compiler.devices import BY_OFFER, by_offer
from policysched._compiler.expressions import Compiler
from policysched._compiler.gangs import DeclaredGang, Subgroup
from policysched._compiler.rules import ComputedRefusal, PolicyFilter, PolicyScore, compile_reason
from policysched._compiler.scope import MILLI, Preemptor, Scope, Value, is_missing, resource_of
