"""SSCNets: five filter variants under every attack, and the sweep of the threshold."""

from dataclasses import replace

import numpy as np

from ...defenses import SSC
from ..jobs import Arrays
from ..lab import FILTERS, Lab
from ..measures import Picture, Study, clean_accuracy, in_both_modes
from ..train_jobs import Filter, unpack

_EXAMPLES = 6


def study(lab: Lab) -> Study:
    settings = lab.settings
    eps = settings.comparison_eps
    attacks = [
        *(lab.attack("fgsm", size) for size in settings.ssc_eps),
        lab.attack("bim-full", eps),
        lab.attack("pgd-full", eps),
        replace(lab.attack("cw"), steps=settings.ssc_cw_steps),
        lab.attack("jsma"),
    ]
    for name in FILTERS:
        defense = lab.defense(name)
        yield clean_accuracy(lab, defense[0], study="ssc", defense=name)
        for attack in attacks:
            yield from in_both_modes(lab, defense, attack, study="ssc", defense=name)

    fgsm = lab.attack("fgsm", eps)
    for threshold in settings.ssc_thresholds:
        network = lab.filtered(Filter(threshold=threshold), minor=True)
        labels = {"study": "threshold", "defense": "selective-filter2", "setting": threshold}
        yield clean_accuracy(lab, network, **labels)
        yield from in_both_modes(lab, (network,), fgsm, **labels)

    yield Picture(
        "ssc", _layer_picture, (lab.test, lab.craft(lab.defense("selective-filter2"), fgsm))
    )


def _layer_picture(test: Arrays, crafted: Arrays) -> Arrays:
    clean, attacked = unpack(test, _EXAMPLES)[0], crafted["x_adv"][:_EXAMPLES]
    return {
        "clean": clean,
        "clean, after SSC": np.asarray(SSC()(clean)),
        "FGSM": attacked,
        "FGSM, after SSC": np.asarray(SSC()(attacked)),
    }
