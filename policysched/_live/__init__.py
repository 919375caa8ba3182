"""The in-cluster loop: watches in, binds and statuses out."""

from policysched._live.cleanup import clean_up
from policysched._live.options import (
    Election,
    FromConfigMap,
    FromDisk,
    Listen,
    LoadSources,
    Options,
    Prometheus,
)
from policysched._live.own_objects import read_departures, read_pods
from policysched._live.recorder import record
from policysched._live.reload.rollback import Rollback, plan_rollback, roll_back
from policysched._live.service import serve
from policysched._live.snapshot import read_bundle_in_force, read_cluster, read_load, write_snapshot
from policysched._live.status import Status, read_status
from policysched._live.teams.stored import read_team_views
from policysched._live.usage.stored import StoredUsage, read_usage
