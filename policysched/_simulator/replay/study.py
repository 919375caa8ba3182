"""All the plays that one `replay` asks for, and what they add up to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from policysched._compiler import Bundle
from policysched._simulator.replay.alone import Alone, private_clusters
from policysched._simulator.replay.fates import Fates, Means, bounded, means
from policysched._simulator.replay.figures import Summary, summarise
from policysched._simulator.replay.intervals import Differences, differences
from policysched._simulator.replay.plays import Play, Report


class Variant(Means, frozen=True):
    values: dict[str, str]
    unfinished: int  # the most in any play
    unbeaten: bool


@dataclass(slots=True)
class Findings:
    """What goes beyond each bundle's unshifted play."""

    repeats: list[list[Means]] = field(default_factory=list)  # by bundle and play, if several
    differences: Differences | None = None
    variants: list[Variant] = field(default_factory=list)
    alone: list[Alone] | None = None
    warnings: list[str] = field(default_factory=list)


class Study(NamedTuple):
    play: Play
    against: Bundle | None
    repeat: int
    variants: Sequence[tuple[Mapping[str, str], Bundle]]
    alone: bool

    def run(self, report: Report) -> tuple[list[Summary], Findings]:
        """`report` counts arrivals. The queues' plays alone count as one play of the trace."""
        main = [self.play.bundle, *filter(None, [self.against])]
        bundles = [*main, *(bundle for _, bundle in self.variants)]
        plays = [self.play._replace(bundle=each) for each in bundles]
        fates, summaries = self._play(plays, report, summarised=len(main))
        found = Findings(variants=self._variants(fates[len(main) :]))
        if self.repeat > 1:
            found.repeats = [[means(bounded([e])) for e in own] for own in fates[: len(main)]]
        if self.against:
            found.differences = differences(list(zip(*fates[:2], strict=True)))
        if self.alone:
            whole = self.play.trace.arrivals * self.repeat
            privates = list(private_clusters(self.play, summaries[0]))
            scale = sum(e.row.jobs for e in privates if e.play) / (self.play.trace.arrivals or 1)
            played, _ = self._play(
                [each.play for each in privates if each.play],
                lambda done: report(whole * len(plays) + min(int(done / scale), whole)),
            )
            found.alone = [e.outcome(fates[0], played.pop(0) if e.play else ()) for e in privates]
            found.warnings = [
                f"the cluster has less than the guarantee of queue {each.row.queue}, "
                "so alone it gets only what there is"
                for each in privates
                if each.is_short
            ]
        return summaries, found

    def _play(
        self, plays: Sequence[Play], report: Report, summarised: int = 0
    ) -> tuple[list[list[Fates]], list[Summary]]:
        """The fates by play and shift, and the first few plays' unshifted summaries."""
        # `run` imports this package too, and has no use for a pool of processes.
        from policysched._simulator.replay.cores import on_all_cores

        def one(index: int, seed: int, report: Report) -> tuple[Fates, Summary | None]:
            history = plays[index].history(seed, report)
            is_shown = index < summarised and not seed
            return Fates.of(history), summarise(history) if is_shown else None

        tasks = [partial(one, n, seed) for n in range(len(plays)) for seed in range(self.repeat)]
        results = on_all_cores(tasks, report)
        fates = [each for each, _ in results]
        by_play = [fates[at : at + self.repeat] for at in range(0, len(fates), self.repeat)]
        return by_play, [summary for _, summary in results if summary]

    def _variants(self, fates: Sequence[Sequence[Fates]]) -> list[Variant]:
        by_shift = map(bounded, zip(*fates, strict=True))
        figures = [means(own) for own in zip(*by_shift, strict=True)]
        unfinished = [max(len(each.unfinished) for each in own) for own in fates]
        costs = [(round(e.wait, 6), round(e.lost_gpu_hours, 6)) for e in figures]
        # One that finishes fewer jobs than another has an unfair lead, and is out of the race.
        racing = {e for e, left in zip(costs, unfinished, strict=True) if left == min(unfinished)}
        return [
            Variant(
                values=dict(values),
                wait=own.wait,
                delay=own.delay,
                lost_gpu_hours=own.lost_gpu_hours,
                unfinished=left,
                unbeaten=left == min(unfinished)
                and not any(e != cost and e[0] <= cost[0] and e[1] <= cost[1] for e in racing),
            )
            for (values, _), own, left, cost in zip(
                self.variants, figures, unfinished, costs, strict=True
            )
        ]
