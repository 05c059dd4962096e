"""How different the detectors are from the classifier: Figures 1, 5, 7, 9, 11 and 12."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from ...defenses import split_and_shuffle
from ...defenses.shuffle import TILINGS
from ...metrics.jackknife import Tally
from ..catalog import (
    CONTRAST,
    NONE,
    RANDOM_MASK,
    SECOND_SEED,
    T4,
    T4_DISJOINT,
    T9,
    UNTRAINED,
    DefenseSpec,
)
from ..inspect_jobs import gradient_maps, target_gradients
from ..jobs import Arrays, Job
from ..lab import Lab
from ..measures import own_accuracy
from ..pooling import Measure, Observation, Picture, Study, Trial
from ..train_jobs import unpack

_EXAMPLES = 6
_MAPPED = (NONE, SECOND_SEED, T4, T9, CONTRAST)


def study(lab: Lab) -> Study:
    def for_each_seed(job: Callable[..., Job], *arguments: object) -> list[Trial]:
        return [Trial(frozenset({own.seed}), (job(own, *arguments),)) for own in lab.each()]

    def similarity(own: Lab, spec: DefenseSpec) -> Job:
        return own.similarity(own.untrained() if spec is UNTRAINED else own.defense(spec)[1])

    for spec in (SECOND_SEED, T4, T9, CONTRAST, RANDOM_MASK, UNTRAINED):
        labels = {"study": "similarity", "defense": spec.name}
        yield Measure(_cka, for_each_seed(similarity, spec), labels)

    for k in lab.settings.contrast_k:
        spec, point = replace(CONTRAST, k=k, side=True), {"study": "theta5", "setting": k}
        yield own_accuracy(lab, spec, **point)
        yield Measure(_mean_cka, for_each_seed(similarity, spec), point | {"defense": spec.name})
        yield Measure(_masked, for_each_seed(Lab.masks, k), point | {"defense": spec.name})

    shown = {"data": lab.test, "count": _EXAMPLES}
    maps = Job(gradient_maps, shown | {"networks": tuple(lab.defense(s)[-1] for s in _MAPPED)})
    yield Picture("gradients", _gradient_picture, (lab.test, maps))
    pair = dict(zip(("classifier", "detector"), lab.defense(T4_DISJOINT), strict=True))
    aimed = Job(target_gradients, shown | pair | {"target": lab.settings.gradient_target})
    yield Picture("target-gradients", dict, (aimed,))
    yield Picture("tiles", _tile_picture, (lab.test,))


def _cka(result: Arrays) -> Iterator[Observation]:
    for layer, values in enumerate(result["cka"], start=1):
        yield Observation("cka", Tally.single(values), setting=layer, n=result["count"].item())
    yield from _mean_cka(result)


def _mean_cka(result: Arrays) -> Iterator[Observation]:
    yield Observation("mean_cka", Tally.single(result["cka"].mean(0)), n=result["count"].item())


def _masked(masks: Arrays) -> Iterator[Observation]:
    neurons = np.concatenate(list(masks.values()))
    yield Observation("masked", Tally.single(neurons.mean()), n=len(neurons))


def _gradient_picture(test: Arrays, result: Arrays) -> Arrays:
    maps = {spec.name: each for spec, each in zip(_MAPPED, result["maps"], strict=True)}
    return {"clean": unpack(test, _EXAMPLES)[0]} | maps


def _tile_picture(test: Arrays) -> Arrays:
    x = unpack(test, _EXAMPLES)[0]
    return {"clean": x} | {
        name: np.asarray(split_and_shuffle(*t)(x)) for name, t in TILINGS.items()
    }
