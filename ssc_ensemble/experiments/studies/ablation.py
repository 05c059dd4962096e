"""The two papers together: SSC in front of the ensemble's members."""

from ..lab import ABLATION, Lab
from ..measures import Study, clean_behaviour, in_both_modes


def study(lab: Lab) -> Study:
    eps = lab.settings.comparison_eps
    for name in ABLATION:
        defense, labels = lab.defense(name), {"study": "ablation", "defense": name}
        yield clean_behaviour(lab, defense, **labels)
        for attack in ("fgsm", "pgd-full"):
            yield from in_both_modes(lab, defense, lab.attack(attack, eps), **labels)
