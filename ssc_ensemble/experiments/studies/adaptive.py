"""Every defense against attackers who know nothing, the method, and everything."""

from collections.abc import Iterator

import numpy as np

from ...metrics import Rate, roc_auc
from ..jobs import Arrays
from ..lab import ABLATION, DETECTORS, FILTERS, HEADLINE, Lab
from ..measures import (
    Measure,
    Picture,
    Row,
    Study,
    audited,
    headline,
    rate_row,
    under_attack,
    verdict_of,
)
from ..train_jobs import unpack

_ROC_DEFENSES = ("shuffle9", "contrast", "reinit")
_FALSE_POSITIVE_RATES = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)
_GALLERY = ("shuffle9", "contrast", "selective-filter2", "ssc+shuffle9")
_EXAMPLES = 8


def study(lab: Lab) -> Study:
    settings = lab.settings
    scales = {
        "audit": (settings.attack_images, (settings.comparison_eps,)),
        "audit-curve": (settings.slow_attack_images, settings.audit_eps),
    }
    for name in dict.fromkeys(("none", *DETECTORS, *FILTERS, *ABLATION)):
        defense, stand_in = lab.defense(name), lab.stand_in(name)
        if name in HEADLINE:
            yield from headline(lab, defense, defense[:1], name)
        for scale, (count, budgets) in scales.items():
            labels = {"study": scale, "defense": name}
            for eps in budgets:
                blind, informed = lab.attack("pgd-full", eps), lab.attack("joint-pgd", eps)
                yield under_attack(
                    lab, defense, blind, defense[:1], count, attacker="zero-knowledge", **labels
                )
                yield under_attack(
                    lab, defense, informed, stand_in, count, attacker="grey-box", **labels
                )
            job = lab.audit(
                defense, lab.substitute() if stand_in == defense[:1] else stand_in, count, budgets
            )
            yield audited(job, **labels)
            if scale == "audit" and name in _GALLERY:
                yield Picture(f"gallery-{name}", _gallery, (lab.test, job))
    yield from _roc_curves(lab)


def _roc_curves(lab: Lab) -> Study:
    eps = lab.settings.comparison_eps
    for name in _ROC_DEFENSES:
        defense = lab.defense(name)
        # The audit stops once an image is barely accepted, which any score would then expose.
        # The fair opponent for a score keeps pushing every member's confidence up.
        for attacker, attack, source in (
            ("zero-knowledge", "pgd-full", defense[:1]),
            ("full-knowledge", "joint-pgd", defense),
        ):
            crafted = lab.craft(source, lab.attack(attack, eps))
            for score, scorer in (("score", defense), ("confidence", defense[:1])):
                labels = {"study": f"roc-{score}", "defense": name, "attacker": attacker}
                jobs = lab.judge(scorer), lab.judge(scorer, crafted)
                yield Measure(_roc, jobs, labels | {"attack": attack, "eps": eps})


def _roc(clean: Arrays, attacked: Arrays) -> Iterator[Row]:
    fooling = attacked["score"][verdict_of(attacked).wrong(attacked["y"])]
    yield {"metric": "auc", "value": roc_auc(clean["score"], fooling), "n": len(fooling)}
    for share in _FALSE_POSITIVE_RATES:
        yield rate_row(
            "tpr", Rate.of(fooling > np.quantile(clean["score"], 1 - share)), setting=share
        )


def _gallery(test: Arrays, result: Arrays) -> Arrays:
    chosen = np.flatnonzero(result["right"] & (result["stage"][-1] != ""))[:_EXAMPLES]
    clean = unpack(test, len(result["y"]))[0]
    return {"clean": clean[chosen]} | {key: result[key][chosen] for key in ("x_adv", "y", "label")}
