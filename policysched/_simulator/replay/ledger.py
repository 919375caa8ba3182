"""Writes the history: which job each pod is in, and when it waited and ran."""

from collections.abc import Collection
from dataclasses import dataclass

from policysched._engine import Engine
from policysched._model import Amounts, Pod, amount_of, counted
from policysched._simulator.gpus import size_of
from policysched._simulator.pools import gpus_by_pool
from policysched._simulator.replay.history import GpuHistory, History, JobRecord
from policysched._simulator.replay.stranding import Stranding
from policysched._simulator.replay.work import Recovery, Work
from policysched._trace import Arrival


@dataclass(slots=True, eq=False)
class LivePod:
    """It lasts through its evictions, as its controller creates it again."""

    pod: Pod  # as the engine last heard of it
    arrival: Arrival
    job: JobRecord
    gpus: float
    work: Work
    started: float | None = None  # its present run; None while it waits, or its node is down
    kept: float = 0.0  # the seconds of that run that are in checkpoints from before a halt
    pool: str | None = None  # of that run
    meter: float = 0.0
    phase: int = 0  # changes with each start and stop, which voids the alarms set before


class Ledger:
    def __init__(
        self,
        engine: Engine,
        history: History,
        sizes: Collection[Amounts],
        usual: Recovery,
        down: Collection[str],
    ) -> None:
        """`down` names the nodes that are down, and the caller keeps it up to date."""
        self.unfinished_jobs = 0
        self._engine = engine
        self._history = history
        self._nodes = engine.cluster.nodes
        self._usual = usual
        self._down = down
        self._stranding = Stranding(engine.cluster, sizes, down)
        self._gangs: dict[str, JobRecord] = {}  # the latest job of each
        self._gpus_in_use = self._gpus_down = self._gpu_pods_waiting = 0.0
        self._have_nodes_changed = True
        self._capacity = -1, 0.0  # with the version of the nodes
        history.tree = engine.cluster.queues.tree
        history.pools = {name: GpuHistory() for name in gpus_by_pool(engine.cluster)}

    def admit(self, arrival: Arrival, now: float) -> list[LivePod]:
        """The engine already has the pods."""
        job = self._job_of(arrival, now)
        self.unfinished_jobs += job.is_job and not job.unfinished
        recovery = Recovery(
            self._usual.checkpoint if arrival.checkpoint is None else arrival.checkpoint,
            self._usual.restart if arrival.restart is None else arrival.restart,
        )
        lives = [
            LivePod(
                pod,
                arrival,
                job,
                self._gpus_of(pod, now) or arrival.share,
                Work(arrival.runs, recovery, arrival.ran),
            )
            for pod in arrival.pods
        ]
        job.pods += len(lives)
        job.unfinished += len(lives)
        job.gpus += sum(each.gpus for each in lives)
        for each in lives:
            self.waits(each, now)
        return lives

    def waits(self, life: LivePod, now: float) -> None:
        if not life.job.waiting:
            life.job.waiting_since = now
        life.job.waiting += 1
        self._gpu_pods_waiting += bool(life.gpus)

    def stops_waiting(self, life: LivePod, now: float) -> None:
        job = life.job
        job.waiting -= 1
        self._gpu_pods_waiting -= bool(life.gpus)
        if job.is_job and not job.waiting:
            self._history.waits.add(job.waiting_since, now, job, job.gpus)

    def starts(self, life: LivePod, now: float) -> None:
        self.stops_waiting(life, now)
        given = self._gpus_of(life.pod, now)  # it waited as the least that it could get
        life.job.gpus += given - life.gpus
        life.gpus = given
        if life.job.start is None:
            life.job.start, life.job.node = now, life.pod.node_name
        life.kept = 0.0
        life.started, life.pool = now, self._engine.cluster.pools.of(life.pod.node_name)
        if given and not life.job.has_had_gpus:
            life.job.pool, life.job.has_had_gpus = life.pool, True
        life.meter = self._stranding.touch(life.pod.node_name, now, life.job.is_job)
        self._gpus_in_use += life.gpus

    def stops(self, life: LivePod, now: float, *, is_lost: bool) -> None:
        """`is_lost` is about the work since its last halt."""
        job, started, life.started = life.job, life.started, None
        assert started is not None
        meter = self._stranding.touch(life.pod.node_name, now, -job.is_job)
        job.stranded_gpu_seconds += (meter - life.meter) * job.is_job
        self._gpus_in_use -= life.gpus
        since = life.work.since
        worked_from = now if is_lost else min(started if since is None else since, now)
        if life.gpus:
            for history in filter(None, (self._history, self._history.pools.get(life.pool))):
                history.runs.add(started, now, job, life.gpus)
                history.lost.add(started + life.kept, worked_from, job, life.gpus)
        if not is_lost:
            job.duration = max(job.duration, life.work.done + (now - worked_from))

    def leaves(self, life: LivePod, now: float) -> None:
        """For good."""
        job = life.job
        job.unfinished -= 1
        if not job.unfinished:
            self.unfinished_jobs -= job.is_job
            job.is_withdrawn = job.start is None
            job.end = None if job.is_withdrawn else now

    def node_changed(self, name: str, now: float) -> None:
        self._stranding.touch(name, now)
        self._have_nodes_changed = True

    def settle(self, now: float) -> None:
        """Call it before time moves on."""
        history, nodes = self._history, self._nodes
        if self._capacity[0] != nodes.version:
            self._capacity = nodes.version, nodes.total_gpus()
        _, capacity = self._capacity
        self._stranding.settle()
        if history.capacity.set(now, capacity) or self._have_nodes_changed:
            self._have_nodes_changed = False
            self._gpus_down = self._gpus_on(self._down) if self._down else 0
            history.down.set(now, self._gpus_down)
            for name, gpus in gpus_by_pool(self._engine.cluster).items():
                history.pools[name].capacity.set(now, gpus)
        history.stranded.set(now, self._stranding.total)
        idle = max(capacity - self._gpus_down - self._gpus_in_use, 0)
        history.idle_while_waiting.set(now, idle if self._gpu_pods_waiting else 0)

    def _gpus_on(self, names: Collection[str]) -> int:
        nodes = self._nodes
        gpus = counted("gpu", lambda name: nodes.ledger(name).allocatable)
        return round(sum(gpus[row] for row, e in enumerate(nodes.items) if e and e.name in names))

    def _gpus_of(self, pod: Pod, now: float) -> float:
        if pod.claims:
            pod = self._engine.pod(pod.uid) or pod
            self._stranding.learn(size_of(pod), now)
        return amount_of(pod, "gpu")

    def _job_of(self, arrival: Arrival, now: float) -> JobRecord:
        pod, jobs = arrival.pods[0], self._history.jobs
        gang = None if arrival.name or not arrival.is_job else self._engine.gang_of(pod.uid)
        if gang in self._gangs and self._gangs[gang].unfinished:
            self._gangs[gang].joined += (arrival.position,)
            return self._gangs[gang]
        name = arrival.name or (gang.partition("/")[2] if gang else pod.name)
        job = JobRecord(len(jobs), arrival.position, pod.namespace, name, now, arrival.is_job)
        job.queue = self._engine.queue_of(pod.uid)
        if gang:
            self._gangs[gang] = job
        jobs.append(job)
        return job
