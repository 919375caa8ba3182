"""Test files for policies: reading them, running their cases, and coverage."""

from policysched._policytest.coverage import Coverage, RuleCoverage
from policysched._policytest.file import find_tests, tests_beside
from policysched._policytest.runner import Failure, load_suite
