"""What the two papers claim in words, each claim once."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..common.checks import Array
from ..experiments.catalog import (
    BASELINES,
    CONTRAST,
    CONVENTIONAL,
    NONE,
    NOT_RETRAINED,
    SECOND_SEED,
    SELECTIVE,
    T4,
    T4_DISJOINT,
    T9,
    T9_DISJOINT,
    UNFILTERED,
    DefenseSpec,
)
from .judging import Claim, for_this_run
from .numbers import Number, derive, difference, mean
from .published import published
from .results import Results
from .verdicts import AUDIT_ADVANTAGE, SMALL_COST, Evidence, within

ALAM, SSCNETS = "Alam", "SSCNets"
# CW is left out: at the paper's confidence it transfers to no detector, so it compares nothing.
_PAPER_ATTACKS = ("fgsm", "bim", "pgd")


def judge_claims(results: Results) -> list[Claim]:
    groups = (_detector_claims, _cost_claims, _diversity_claims, _knowledge_claims, _filter_claims)
    return for_this_run(results, (claim for group in groups for claim in group(results)))


def paper_success(results: Results, spec: DefenseSpec) -> Number:
    """The mean success rate of Table VII's FGSM, BIM and PGD."""
    return mean([results.one("comparison", "success_rate", spec, attack=a) for a in _PAPER_ATTACKS])


def filter_success(
    results: Results,
    specs: Sequence[DefenseSpec],
    attack: str = "fgsm",
    attacker: str = "white-box",
    study: str = "ssc",
) -> Number:
    """The mean success rate of one of SSCNets' attacks on these networks."""
    eps = results.settings["comparison_eps"] if attack == "fgsm" else None
    labels = {"attack": attack, "attacker": attacker, "eps": eps}
    return mean([results.one(study, "success_rate", spec, **labels) for spec in specs])


def _higher(source: str, text: str, first: Number, second: Number) -> Claim:
    gap = difference(first, second)
    return Claim(source, text, gap, within(gap, low=0), (first, second))


def _lower(source: str, text: str, first: Number, second: Number) -> Claim:
    return replace(_higher(source, text, second, first), compared=(first, second))


def _costs_little(source: str, text: str, defended: Number, plain: Number) -> Claim:
    gap = difference(defended, plain)
    evidence = within(gap, low=-SMALL_COST)
    return Claim(source, text, gap, evidence, (defended, plain), needs_full_size=True)


def _audited(claim: Claim, advantage: Number) -> Claim:
    return replace(claim, audited=advantage, under_audit=within(advantage, low=AUDIT_ADVANTAGE))


def _audit_advantage(
    results: Results, specs: Sequence[DefenseSpec], rivals: Sequence[DefenseSpec]
) -> Number:
    eps = results.settings["comparison_eps"]
    ours, theirs = (mean([results.audited(spec, eps) for spec in each]) for each in (specs, rivals))
    return difference(theirs, ours)


def _detector_claims(results: Results) -> Iterator[Claim]:
    table_vii: dict[DefenseSpec, list[float]] = {}
    for figure in published(results.settings["dataset"]):
        if figure.table == "VII" and figure.attack in _PAPER_ATTACKS:
            table_vii.setdefault(figure.defense, []).append(figure.value)
    pairs = [(spec, NONE) for spec in (T4, T9, CONTRAST)] + [(T9, T4)]
    for spec, rival in pairs + [(spec, rival) for spec in (T9, CONTRAST) for rival in BASELINES]:
        shown = ""
        if rival in table_vii:
            first, second = np.mean(table_vii[spec]), np.mean(table_vii[rival])
            if first >= second:
                continue  # the paper does not claim this one
            shown = f"{first:.1%} against {second:.1%}"
        rates = paper_success(results, spec), paper_success(results, rival)
        claim = _lower(ALAM, f"Fewer attacks pass {spec.title} than {rival.title}", *rates)
        # On a small budget, gradient alignment's classifier trains only briefly.
        claim = replace(claim, published=shown, needs_full_size=rival.misaligned)
        yield _audited(claim, _audit_advantage(results, [spec], [rival]))


def _cost_claims(results: Results) -> Iterator[Claim]:
    def accuracy(*specs: DefenseSpec) -> Number:
        return mean([results.one("clean", "accuracy", spec) for spec in specs])

    for text, specs in (("Split-and-shuffle", (T4, T9)), ("Contrast", (CONTRAST,))):
        yield _costs_little(ALAM, f"{text} costs little accuracy", accuracy(*specs), accuracy(NONE))
    text = "Overlapping tiles are more accurate than disjoint ones"
    claim = _higher(ALAM, text, accuracy(T4, T9), accuracy(T4_DISJOINT, T9_DISJOINT))
    if claim.evidence is Evidence.AGAINST and results.settings["disjoint_epoch_factor"] > 1:
        claim = claim.withheld("the disjoint detectors trained longer")
    yield claim
    flagged = (results.one("clean", "fpr", spec) for spec in (T9, T4))
    yield _higher(ALAM, f"{T9.title} flags more clean images than {T4.title}", *flagged)


def _diversity_claims(results: Results) -> Iterator[Claim]:
    specs = (SECOND_SEED, T4, T9, CONTRAST)
    cka = {spec: results.one("similarity", "mean_cka", spec) for spec in specs}
    for spec, rival in ((T4, SECOND_SEED), (T9, T4), (CONTRAST, SECOND_SEED)):
        yield _lower(ALAM, f"{spec.title} has lower CKA than {rival.title}", cka[spec], cka[rival])

    eps = results.settings["comparison_eps"]
    gap, audit_gap = (
        derive(_rise_along_cka, [*rates, *cka.values()], is_difference=True)
        for rates in (
            [paper_success(results, spec) for spec in specs],
            [results.audited(spec, eps) for spec in specs],
        )
    )
    text = "Lower CKA means less transfer, along a line fitted to four detectors"
    yield _audited(Claim(ALAM, text, gap, within(gap, low=0)), audit_gap)

    low, *_, high = map(str, results.settings["contrast_k"])
    for metric, name in (("accuracy", "accuracy"), ("mean_cka", "CKA")):
        ends = (results.one("theta5", metric, CONTRAST, setting=k) for k in (high, low))
        yield _higher(ALAM, f"A higher θ5 raises Contrast's {name}", *ends)


def _rise_along_cka(values: Array) -> float:
    """How far a least-squares line rises from the lowest CKA to the highest."""
    rates, cka = np.split(values, 2)
    with np.errstate(invalid="ignore"):
        return np.cov(rates, cka, bias=True)[0, 1] / cka.var() * np.ptp(cka)


def _knowledge_claims(results: Results) -> Iterator[Claim]:
    if results.settings["dataset"] != "mnist":
        return  # elsewhere, the paper concedes the gain
    for spec in (T4, T9):
        unaware = [
            results.one("detection", "success_rate", spec, attacker="white-box", attack=attack)
            for attack in _PAPER_ATTACKS
        ]
        aware = [
            results.one("joint", "success_rate", spec, eps=eta)
            for eta in results.settings["joint_etas"]
        ]
        blind, joint = derive(np.max, unaware), derive(np.max, aware)
        broken = results.audited(spec, results.settings["comparison_eps"], "success_rate")
        gap, audit_gap = difference(blind, joint), difference(blind, broken)
        yield Claim(
            ALAM,
            f"Knowing {spec.title} does not help the attacker, each at their best",
            gap,
            within(gap, low=-AUDIT_ADVANTAGE),
            (joint, blind),
            audited=audit_gap,
            under_audit=within(audit_gap, low=-AUDIT_ADVANTAGE),
        )


def _filter_claims(results: Results) -> Iterator[Claim]:
    trained = results.fully_trained(SELECTIVE)
    for rival, rivals, ours in (
        ("no filter", [UNFILTERED], trained),
        ("conventional filters", CONVENTIONAL, SELECTIVE),
    ):
        for attack in ("fgsm", "jsma"):
            for attacker, mode in (("white-box", "white-box"), ("transfer", "black-box")):
                text = f"Fewer {mode} {attack.upper()} attacks pass SSC than {rival}"
                rates = (filter_success(results, s, attack, attacker) for s in (ours, rivals))
                claim = _lower(SSCNETS, text, *rates)
                yield _audited(claim, _audit_advantage(results, ours, rivals))

    def accuracy(study: str, specs: Sequence[DefenseSpec], **labels: object) -> Number:
        return mean([results.one(study, "accuracy", spec, **labels) for spec in specs])

    plain = accuracy("ssc", [UNFILTERED], attack="")
    text = "With retraining, SSC costs little accuracy"
    yield _costs_little(SSCNETS, text, accuracy("ssc", trained, attack=""), plain)

    added = [NOT_RETRAINED[spec] for spec in SELECTIVE]
    text = "Without retraining, SSC lowers clean accuracy"
    yield _lower(SSCNETS, text, accuracy("not-retrained", added, attack=""), plain)
    fgsm = {"attack": "fgsm", "eps": results.settings["comparison_eps"]}
    under_fgsm = (accuracy("not-retrained", specs, **fgsm) for specs in (added, [UNFILTERED]))
    claim = _higher(SSCNETS, "Without retraining, SSC raises accuracy under FGSM", *under_fgsm)
    yield _audited(claim, _audit_advantage(results, added, [UNFILTERED]))
