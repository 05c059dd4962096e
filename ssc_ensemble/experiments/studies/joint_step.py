"""The ensemble paper's perfect-knowledge attacker: Figures 14 and 15, Tables VIII and IX."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from ...metrics.jackknife import Tally
from ..attack_jobs import joint_steps
from ..catalog import CONTRAST, T4, T9
from ..jobs import Arrays, Job
from ..lab import Lab
from ..pooling import Measure, Observation, Picture, Study, Trial


def study(lab: Lab) -> Study:
    etas, count = lab.settings.joint_etas, lab.settings.attack_images
    arguments = {"data": lab.test, "count": count, "etas": etas}
    for spec in (T4, T9, CONTRAST):
        trials = [
            Trial(seeds, (Job(joint_steps, arguments | {"defense": members}, cost=50 * count),))
            for _, members, seeds in lab.pairings(spec, crossed=False)
        ]
        labels = {"study": "joint", "defense": spec.name, "attacker": "joint-step"}
        yield Measure(partial(_outcome, etas), trials, labels | {"attack": "joint-fgsm"})
        yield Picture(f"least-{spec.name}", _least_perturbed, trials[0].inputs)


def _outcome(etas: Sequence[float], result: Arrays) -> Iterator[Observation]:
    for eta, clipped, unclipped in zip(etas, result["l2"], result["l2_unclipped"], strict=True):
        succeeded = np.isfinite(clipped)
        yield Observation("success_rate", Tally.of(succeeded, among=result["right"]), eta)
        yield Observation("l2", Tally.of(clipped, among=succeeded), eta)
        # The jackknife fails on a minimum, so its interval covers the seeds alone.
        for metric, norms in (("min_l2", clipped), ("min_l2_unclipped", unclipped)):
            yield Observation(metric, Tally.single(norms.min()), eta, n=len(norms))


def _least_perturbed(result: Arrays) -> Arrays:
    """For each eta, the successful image that moved least; with none, the norm is infinite."""
    images = {"clean": result["least_clean"], "attacked": result["least_attacked"]}
    return images | {"l2": result["l2"].min(axis=1)}
