"""The two papers together: SSC in front of the ensemble's members."""

from ..attack_jobs import Method
from ..catalog import ABLATION
from ..lab import Lab
from ..measures import clean_behaviour, in_both_modes
from ..pooling import Study


def study(lab: Lab) -> Study:
    eps = lab.settings.comparison_eps
    for spec in ABLATION:
        yield from clean_behaviour(lab.pairings(spec), study="ablation", defense=spec.name)
        for method in (Method.FGSM, Method.PGD_FULL):
            yield from in_both_modes(lab, spec, lab.attack(method, eps), study="ablation")
