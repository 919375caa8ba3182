"""Why a pod waits, or why it gets its node, as data."""

from policysched._explain.devices import refused_devices, value_on
from policysched._explain.eviction import Eviction, Level, QueueStanding
from policysched._explain.explainer import Explainer, Explanation
from policysched._explain.filters import WITHIN, Cause, Filtering, why_filtered
from policysched._explain.names import NoSuchPodError, find_pods, samples
from policysched._explain.ranking import BY_NAME, TOTAL, Criterion, Ranking
from policysched._explain.record import Departure, Record
from policysched._explain.values import ValueDescriber
from policysched._plugins import show_amount
