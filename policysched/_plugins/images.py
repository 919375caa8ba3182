"""`kube.scores.images`: nodes that already hold the pod's images."""

import numpy as np

from policysched._model import Floats, Mask, NodeTable
from policysched._plugins.protocols import Attempt

_WORTHLESS = 23 * 2**20
_ENOUGH_PER_CONTAINER = 1000 * 2**20


class ImageScore:
    name = "scores.images"

    def values(self, attempt: Attempt, among: Mask) -> Floats | float:
        nodes, images = attempt.nodes, attempt.pod.spec.images
        return nodes.until_changed(("images", images), lambda: _scores(nodes, images))


def _scores(nodes: NodeTable, images: tuple[str, ...]) -> Floats | float:
    held = [image for image in images if image in nodes.images]
    if not held:
        return 0.0
    worth = np.zeros(nodes.size)
    for image in held:
        rows = nodes.images.rows(image)
        first_holder = nodes.items[rows[nodes.name_ranks()[rows].argmin()]]
        assert first_holder is not None
        # A rare image counts for less, or its few holders would attract every pod.
        worth[rows] += int(first_holder.images[image] * (len(rows) / nodes.count))
    enough = _ENOUGH_PER_CONTAINER * len(images)
    scores: Floats = 100 * (worth.clip(_WORTHLESS, enough) - _WORTHLESS) // (enough - _WORTHLESS)
    return scores
