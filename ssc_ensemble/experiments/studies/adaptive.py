"""Every defense against attackers who know nothing, the method, and everything."""

from collections.abc import Iterator

import numpy as np

from ...metrics import roc_auc
from ...metrics.jackknife import Tally, image_subsets
from ..attack_jobs import Method
from ..catalog import (
    ABLATION,
    CONTRAST,
    ENSEMBLES,
    HEADLINE,
    NOT_RETRAINED,
    RANDOM_MASK,
    SECOND_SEED,
    SELECTIVE,
    SSC_AND_T9,
    SSCNET,
    SSCNETS,
    T4_DISJOINT,
    T9,
    T9_DISJOINT,
    DefenseSpec,
)
from ..jobs import Arrays
from ..lab import Lab
from ..measures import (
    Attacker,
    attack_labels,
    audited,
    clean_behaviour,
    headline_attacks,
    under_attack,
)
from ..pooling import Measure, Observation, Picture, Study, Trial
from ..train_jobs import unpack

_DECIDE_NOTHING = (T4_DISJOINT, T9_DISJOINT, RANDOM_MASK)  # no verdict rests on their audits
_FALSE_POSITIVE_RATES = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)
_GALLERY = (T9, CONTRAST, SSCNET, SSC_AND_T9)
_EXAMPLES = 8


def study(lab: Lab) -> Study:
    for spec in HEADLINE:
        yield from clean_behaviour(lab.pairings(spec), study="headline", defense=spec.name)
        for attack in headline_attacks(lab):
            yield under_attack(lab, spec, attack, study="headline")
    for spec in dict.fromkeys((*HEADLINE, *ENSEMBLES, *SSCNETS, *ABLATION)):
        yield from _three_attackers(lab.costly() if spec in _DECIDE_NOTHING else lab, spec)
    for spec in SELECTIVE:
        yield from _audits(lab, NOT_RETRAINED[spec], (lab.settings.comparison_eps,))
    for spec in (T9, CONTRAST, SECOND_SEED):
        yield from _roc_curves(lab.costly(), spec)


def _three_attackers(lab: Lab, spec: DefenseSpec) -> Study:
    settings = lab.settings
    budgets = (*(settings.audit_eps if spec in HEADLINE else ()), settings.comparison_eps)
    count = _image_count(lab, spec)
    # That attacker trains a detector too, which a control on the short schedule is not worth.
    has_grey_box = spec in HEADLINE or not lab.side_schedule(spec)
    for eps in budgets:
        blind, informed = lab.attack(Method.PGD_FULL, eps), lab.attack(Method.JOINT_PGD, eps)
        yield under_attack(lab, spec, blind, Attacker.ZERO_KNOWLEDGE, count, study="audit")
        if has_grey_box:
            yield under_attack(
                lab.costly(), spec, informed, Attacker.GREY_BOX, count, study="audit"
            )
    yield from _audits(lab, spec, budgets)


def _image_count(lab: Lab, spec: DefenseSpec) -> int:
    return lab.settings.ssc_attack_images if spec.on_sscnet else lab.settings.audit_images


def _audits(lab: Lab, spec: DefenseSpec, budgets: tuple[float, ...]) -> Study:
    # Transfer can add to the audit only where a filter hides the gradient.
    jobs = [
        own.audit(
            members, own.substitute() if spec.filter else (), _image_count(lab, spec), budgets
        )
        for own, members, _ in lab.pairings(spec, crossed=False)
    ]
    yield from audited(jobs, spec.name, study="audit")
    if spec in _GALLERY:
        yield Picture(f"gallery-{spec.name}", _gallery, (lab.test, jobs[0]))


def _roc_curves(lab: Lab, spec: DefenseSpec) -> Study:
    eps, count = lab.settings.comparison_eps, lab.settings.attack_images
    # The audit stops once an image is barely accepted, which any score would then expose.
    # The fair opponent for a score keeps pushing every member's confidence up.
    for attacker, attack, seen in (
        ("zero-knowledge", lab.attack(Method.PGD_FULL, eps), 1),
        ("full-knowledge", lab.attack(Method.JOINT_PGD, eps), 2),
    ):
        for score, scoring in (("score", 2), ("confidence", 1)):
            trials = []
            for own, members, seeds in lab.pairings(spec, crossed=False):
                scorer, crafted = members[:scoring], own.craft(members[:seen], attack, count)
                trials.append(Trial(seeds, (own.judge(scorer), own.judge(scorer, crafted))))
            labels = {"study": f"roc-{score}", "defense": spec.name, "attacker": attacker}
            yield Measure(_roc, trials, labels | attack_labels(attack))


def _roc(clean: Arrays, attacked: Arrays) -> Iterator[Observation]:
    scores, fooling = attacked["score"], attacked["label"] != attacked["y"]
    subsets = zip(image_subsets(len(clean["y"])), image_subsets(len(scores)), strict=True)
    areas = [roc_auc(clean["score"][kept], scores[also & fooling]) for kept, also in subsets]
    yield Observation("auc", Tally.single(areas), n=len(scores))
    for share in _FALSE_POSITIVE_RATES:
        caught = scores > np.quantile(clean["score"], 1 - share)
        yield Observation("tpr", Tally.of(caught, among=fooling), setting=share)


def _gallery(test: Arrays, result: Arrays) -> Arrays:
    chosen = np.flatnonzero(result["right"] & (result["stage"][-1] != ""))[:_EXAMPLES]
    clean = unpack(test, len(result["y"]))[0]
    return {"clean": clean[chosen]} | {key: result[key][chosen] for key in ("x_adv", "y", "label")}
