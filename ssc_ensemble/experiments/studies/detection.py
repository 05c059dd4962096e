"""The ensemble paper against attackers who ignore the detector: Tables III to VII."""

from dataclasses import replace

from ..attack_jobs import Attack, Method
from ..catalog import CONTRAST, ENSEMBLES, NONE, T4, T9
from ..lab import Lab
from ..measures import clean_behaviour, false_positives, in_both_modes, own_accuracy, under_attack
from ..pooling import Study

_ITERATIVE = (Method.BIM, Method.PGD, Method.BIM_FULL, Method.PGD_FULL)


def study(lab: Lab) -> Study:
    settings = lab.settings
    for spec in (NONE, *ENSEMBLES):
        yield own_accuracy(lab, spec, study="clean")
        if spec is not NONE:
            pairings = lab.pairings(spec)
            yield from clean_behaviour(
                pairings, [false_positives], study="clean", defense=spec.name
            )
        for attack in _attacks(lab, settings.comparison_fgsm_eps, settings.comparison_eps):
            yield under_attack(lab, spec, attack, study="comparison")
        # Gradient alignment has classifiers of its own, so it would double the cost of this sweep.
        for kappa in () if spec.misaligned else settings.cw_confidences:
            attack = replace(lab.attack(Method.CW), confidence=kappa)
            yield under_attack(lab, spec, attack, study="cw-confidence", setting=kappa)

    attacks = _attacks(lab, settings.fgsm_eps, settings.iterative_eps)
    for spec in (NONE, T4, T9, CONTRAST):
        for attack in (*attacks, lab.attack(Method.JSMA), lab.attack(Method.DEEPFOOL)):
            yield from in_both_modes(lab, spec, attack, study="detection")


def _attacks(lab: Lab, fgsm_eps: float, iterative_eps: float) -> list[Attack]:
    iterative = [lab.attack(method, iterative_eps) for method in _ITERATIVE]
    return [lab.attack(Method.FGSM, fgsm_eps), *iterative, lab.attack(Method.CW)]
