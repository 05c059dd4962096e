"""How different the detectors are from the classifier: Figures 1, 5, 7, 9, 11 and 12."""

from collections.abc import Iterator

import numpy as np

from ...defenses import split_and_shuffle
from ...metrics import Rate
from ..attack_jobs import gradient_maps
from ..jobs import Arrays, Job
from ..lab import DETECTORS, TILINGS, Lab
from ..measures import Measure, Picture, Row, Study, clean_accuracy
from ..train_jobs import unpack

_EXAMPLES = 6
_MAPPED = ("none", "reinit", "shuffle4", "shuffle9", "contrast")


def study(lab: Lab) -> Study:
    others = {name: lab.detector(name) for name in DETECTORS if name != "gradient-alignment"}
    for name, other in (others | {"untrained": lab.untrained()}).items():
        yield Measure(_cka, (lab.similarity(other),), {"study": "similarity", "defense": name})

    for k in lab.settings.contrast_k:
        labels = {"study": "theta5", "defense": "contrast", "setting": k}
        detector = lab.detector("contrast", k)
        yield clean_accuracy(lab, detector, **labels)
        yield Measure(_mean_cka, (lab.similarity(detector),), labels)
        yield Measure(_masked, (lab.masks(k),), labels)

    networks = tuple(lab.defense(name)[-1] for name in _MAPPED)
    maps = Job(gradient_maps, {"networks": networks, "data": lab.test, "count": _EXAMPLES})
    yield Picture("gradients", _gradient_picture, (lab.test, maps))
    yield Picture("tiles", _tile_picture, (lab.test,))


def _cka(result: Arrays) -> Iterator[Row]:
    for layer, value in enumerate(result["cka"], start=1):
        yield {"metric": "cka", "setting": layer, "value": value, "n": result["count"].item()}
    yield from _mean_cka(result)


def _mean_cka(result: Arrays) -> Iterator[Row]:
    yield {"metric": "mean_cka", "value": result["cka"].mean(), "n": result["count"].item()}


def _masked(masks: Arrays) -> Iterator[Row]:
    share = Rate.of(np.concatenate(list(masks.values())))
    yield {"metric": "masked", "value": float(share), "count": share.count, "n": share.total}


def _gradient_picture(test: Arrays, result: Arrays) -> Arrays:
    return {"clean": unpack(test, _EXAMPLES)[0], **dict(zip(_MAPPED, result["maps"], strict=True))}


def _tile_picture(test: Arrays) -> Arrays:
    x = unpack(test, _EXAMPLES)[0]
    return {"clean": x} | {
        name: np.asarray(split_and_shuffle(*t)(x)) for name, t in TILINGS.items()
    }
