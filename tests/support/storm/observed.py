"""An engine that shows each attempt before it is made, and what other jobs could do instead."""

from policysched._engine import Engine, Place, PodState


class ObservedEngine(Engine):
    def before_attempt(self, pods, *, in_turn):
        """Whoever watches replaces this."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        attempt = self._cycle._attempt

        def observed(turn):
            pods = [self.pod(uid) for uid in turn.job.uids]
            self.before_attempt(pods, in_turn=turn.allowed is None)
            return attempt(turn)

        self._cycle._attempt = observed

    def waiting_pods(self):
        """Without those that sit out a back-off after an error."""
        waiting = [each for each in self.pods() if self.state(each.uid) is PodState.PENDING]
        return [each for each in waiting if each.uid not in self._intake.backing_off]

    def trial(self, pod):
        """A new attempt, which owes nothing to the queue."""
        with self.what_if().tried_next(pod) as trial:
            return trial


def fits(trial):
    return isinstance(trial.outcome, Place)
