"""The ensemble paper's published figures, each judged once."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..experiments.catalog import BASELINES, NONE, SECOND_SEED
from .judging import Claim, for_this_run
from .numbers import Number
from .published import Published, published
from .results import Results, attack_label, metric_label
from .verdicts import AUDIT_ADVANTAGE, NORM_TOLERANCE, TOLERANCES, Evidence, within


def judge_figures(results: Results) -> list[Claim]:
    figures = _once_each(list(published(results.settings["dataset"])))
    return for_this_run(results, (_judge(results, figure) for figure in figures))


def measured(results: Results, figure: Published) -> Number:
    """Our number for a published one."""
    if figure.metric == "fpr":
        return results.one("clean", "fpr", figure.defense)
    attacker = {"clean": "", "joint": "joint-step"}.get(figure.study, "white-box")
    labels = {"attacker": attacker, "attack": figure.attack, "eps": figure.eps}
    return results.one(figure.study, figure.metric, figure.defense, **labels)


def published_text(figure: Published) -> str:
    if figure.metric not in TOLERANCES:
        return f"{figure.value:.2f}"
    return f"{figure.value:.2%}" if figure.metric == "accuracy" else f"{figure.value:.1%}"


def _once_each(figures: list[Published]) -> Iterator[Published]:
    """The paper gives a detector's FPR once for each attack, though no attack enters into it."""
    yield from (figure for figure in figures if figure.metric != "fpr")
    rates = [figure for figure in figures if figure.metric == "fpr"]
    for spec, figure in {figure.defense: figure for figure in rates}.items():
        value = float(np.mean([each.value for each in rates if each.defense is spec]))
        yield figure._replace(attack="", eps=None, value=value)


def _accepted_range(figure: Published) -> tuple[float, float]:
    tolerance = TOLERANCES.get(figure.metric, NORM_TOLERANCE * figure.value)
    low, high = figure.value - tolerance, figure.value + tolerance
    if figure.defense in (NONE, *BASELINES) or figure.metric not in TOLERANCES:
        return low, high
    return (low, np.inf) if figure.metric in ("accuracy", "tpr") else (-np.inf, high)


def _judge(results: Results, figure: Published) -> Claim:
    ours, (low, high) = measured(results, figure), _accepted_range(figure)
    under = f", {attack_label(figure.attack, figure.eps)}" if figure.attack else ""
    claim = Claim(
        f"Table {figure.table}",
        f"{figure.defense.title}: {metric_label(figure.metric)}{under}",
        ours,
        within(ours, low, high),
        published=published_text(figure),
        needs_full_size=True,
    )
    gap = abs(ours.value - figure.value)
    if claim.evidence is Evidence.FOR and gap > TOLERANCES.get(figure.metric, np.inf):
        claim = replace(claim, note="better than published")
    if figure.metric not in ("tpr", "success_rate") or figure.defense in BASELINES:
        return claim
    # Every image that the audit breaks fools the classifier and is not flagged.
    broken = results.audited(figure.defense, results.settings["comparison_eps"], "success_rate")
    most = high if figure.metric == "success_rate" else 1 - low
    claim = replace(claim, audited=broken, under_audit=within(broken, high=most))
    transferred = results.one("comparison", "success_rate", SECOND_SEED, attack=figure.attack)
    if transferred.value < AUDIT_ADVANTAGE:
        return claim.withheld("this attack does not even transfer to a second seed")
    return claim
