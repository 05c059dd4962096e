"""SSCNets: filters before a finished network, networks trained behind them, and the threshold."""

from dataclasses import replace

import numpy as np

from ...defenses import SSC
from ..attack_jobs import Method
from ..catalog import NOT_RETRAINED, SSC_ONLY, SSCNET, SSCNETS, UNFILTERED
from ..jobs import Arrays
from ..lab import Lab
from ..measures import in_both_modes, own_accuracy, under_attack
from ..pooling import Picture, Study
from ..train_jobs import Filter, unpack

_EXAMPLES = 6


def study(lab: Lab) -> Study:
    settings = lab.settings
    eps = settings.comparison_eps
    fgsms = [lab.attack(Method.FGSM, size) for size in settings.ssc_eps]
    for spec in (UNFILTERED, *NOT_RETRAINED.values()):
        yield own_accuracy(lab, spec, study="not-retrained")
        yield from (under_attack(lab, spec, fgsm, study="not-retrained") for fgsm in fgsms)

    attacks = [
        *fgsms,
        lab.attack(Method.BIM_FULL, eps),
        lab.attack(Method.PGD_FULL, eps),
        replace(lab.attack(Method.CW), steps=settings.ssc_cw_steps),
        lab.attack(Method.JSMA),
    ]
    for spec in SSCNETS:
        yield own_accuracy(lab, spec, study="ssc")
        for attack in attacks:
            yield from in_both_modes(lab, spec, attack, study="ssc")

    fgsm = lab.attack(Method.FGSM, eps)
    for threshold in settings.ssc_thresholds:
        spec = replace(SSC_ONLY, filter=Filter(threshold=threshold), brief=True)
        yield own_accuracy(lab, spec, study="threshold", setting=threshold)
        yield from in_both_modes(lab, spec, fgsm, study="threshold", setting=threshold)

    crafted = lab.craft(lab.defense(SSCNET), fgsm, settings.attack_images)
    yield Picture("ssc", _layer_picture, (lab.test, crafted))


def _layer_picture(test: Arrays, crafted: Arrays) -> Arrays:
    clean, attacked = unpack(test, _EXAMPLES)[0], crafted["x_adv"][:_EXAMPLES]
    return {
        "clean": clean,
        "clean, after SSC": np.asarray(SSC()(clean)),
        "FGSM": attacked,
        "FGSM, after SSC": np.asarray(SSC()(attacked)),
    }
