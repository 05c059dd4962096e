"""The ensemble paper against attackers who ignore the detector: Tables III to VII."""

from ..attack_jobs import Attack
from ..lab import DETECTORS, Lab
from ..measures import (
    Measure,
    Study,
    clean_accuracy,
    clean_flags,
    in_both_modes,
    under_attack,
)

_ITERATIVE = ("bim", "pgd", "bim-full", "pgd-full")


def study(lab: Lab) -> Study:
    settings = lab.settings
    for name in ("none", *DETECTORS):
        defense = lab.defense(name)
        yield clean_accuracy(lab, defense[-1], study="clean", defense=name)
        if name != "none":
            yield Measure(clean_flags, (lab.judge(defense),), {"study": "clean", "defense": name})
        for attack in _attacks(lab, settings.comparison_fgsm_eps, settings.comparison_eps):
            labels = {"study": "comparison", "defense": name, "attacker": "white-box"}
            yield under_attack(lab, defense, attack, defense[:1], **labels)

    attacks = _attacks(lab, settings.fgsm_eps, settings.iterative_eps)
    for name in ("none", "shuffle4", "shuffle9", "contrast"):
        for attack in (*attacks, lab.attack("jsma"), lab.attack("deepfool")):
            yield from in_both_modes(
                lab, lab.defense(name), attack, study="detection", defense=name
            )


def _attacks(lab: Lab, fgsm_eps: float, iterative_eps: float) -> list[Attack]:
    iterative = [lab.attack(name, iterative_eps) for name in _ITERATIVE]
    return [lab.attack("fgsm", fgsm_eps), *iterative, lab.attack("cw")]
