"""Our own questions, which neither paper asks, and the answers on the report's first screen."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..experiments.catalog import (
    CONTRAST,
    NONE,
    RANDOM_MASK,
    SECOND_SEED,
    SELECTIVE,
    SSCNET,
    T9,
    UNFILTERED,
    DefenseSpec,
)
from .claims import filter_success, paper_success
from .judging import reason_to_withhold
from .numbers import ONE_SEED, Number, difference
from .page import Cell
from .results import Results, attack_label
from .verdicts import Evidence, within

_UNDEFENDED = {T9: NONE, CONTRAST: NONE, SECOND_SEED: NONE, SSCNET: UNFILTERED}


class Comparison(NamedTuple):
    """Whether fewer attacks pass one defense than its rival."""

    ours: Number
    rival: Number
    advantage: Number
    evidence: Evidence


def compare(results: Results, ours: Number, rival: Number) -> Comparison:
    advantage = difference(rival, ours)
    evidence = Evidence.UNSURE if reason_to_withhold(results) else within(advantage, low=0)
    return Comparison(ours, rival, advantage, evidence)


def findings_table(results: Results) -> pd.DataFrame:
    rows = []
    for spec, rival, attacker, rates in _questions(results):
        found = compare(results, *rates)
        rows.append((f"Does {spec.title} beat {rival.title}?", attacker, *found))
    return pd.DataFrame(
        rows, columns=["Question", "Attacker", "It", "Rival", "Advantage", "Answer"]
    )


def answers_table(results: Results) -> pd.DataFrame:
    """For each defense, three answers in plain words."""
    rows = []
    for spec, undefended in _UNDEFENDED.items():
        if spec.on_sscnet:
            # The same filters as in the paper's claim, so that the two answers cannot differ.
            filters = results.fully_trained(SELECTIVE)
            ours, plain = (filter_success(results, each) for each in (filters, [undefended]))
            attacks = f"FGSM attacks at {results.settings['comparison_eps']:g}"
            attacks += " on the two filters" * (len(filters) == 2)
        else:
            attacks = "attacks"
            ours, plain = (paper_success(results, each) for each in (spec, undefended))
        twin: Cell | str = "Not compared: it has another network." if spec.on_sscnet else ""
        if spec in (T9, CONTRAST):
            twin = _in_words(compare(results, ours, paper_success(results, SECOND_SEED)))
        rows.append(
            {
                "Defense": spec.title + ONE_SEED * (ours.seeds == 1),
                "Does it beat no defense, under its paper's attacks?": _in_words(
                    compare(results, ours, plain), attacks
                ),
                "Does it beat a second seed?": twin,
                "What is left against an attacker who adapts?": _what_is_left(results, spec),
            }
        )
    return pd.DataFrame(rows)


def _questions(results: Results) -> Iterator[tuple[DefenseSpec, DefenseSpec, str, list[Number]]]:
    for pair in ((SECOND_SEED, NONE), (CONTRAST, RANDOM_MASK)):
        yield *pair, "the paper's attacks", [paper_success(results, spec) for spec in pair]
    small, eps = results.headline_audit_eps
    kappa = max(
        (row["setting"] for row in results.select("cw-confidence", "tpr")), key=float, default=""
    )
    for pair in ((T9, SECOND_SEED), (CONTRAST, SECOND_SEED)):
        full = [results.one("comparison", "success_rate", spec, attack="pgd-full") for spec in pair]
        yield *pair, attack_label("pgd-full", eps), full
        if kappa:
            cw = [
                results.one("cw-confidence", "success_rate", spec, setting=kappa) for spec in pair
            ]
            yield *pair, f"CW at κ = {float(kappa):g}", cw
    for pair in ((T9, SECOND_SEED), (CONTRAST, SECOND_SEED), *_UNDEFENDED.items()):
        yield *pair, attack_label("audit", small), [results.audited(spec, small) for spec in pair]


def _in_words(found: Comparison, attacks: str = "attacks") -> Cell:
    return Cell(
        f"{found.evidence}: {_percent(found.ours)} of {attacks} succeed, against "
        f"{_percent(found.rival)}.",
        style=found.evidence.name.lower(),
    )


def _what_is_left(results: Results, spec: DefenseSpec) -> str:
    small, eps = results.headline_audit_eps
    found = compare(results, *(results.audited(each, small) for each in (spec, _UNDEFENDED[spec])))
    if found.evidence is Evidence.UNSURE:
        worse = found.advantage.value < 0
        judged = "worse, but within luck" if worse else "within luck"
    else:
        judged = "better" if found.evidence is Evidence.FOR else "worse"
    return (
        f"At ε = {small:g}, {_percent(found.ours)} of images get through, against "
        f"{_percent(found.rival)} undefended ({judged}). At {eps:g}, "
        f"{_percent(results.audited(spec, eps))} do."
    )


def _percent(number: Number) -> str:
    return number.short if np.isnan(number.value) else f"{number.value:.0%}"
