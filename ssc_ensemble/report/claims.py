"""The papers' claims, each judged by a stated rule."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

from .published import Published, published
from .results import Number, Results, attack_label, metric_label

REPRODUCED = "reproduced"
NOT_REPRODUCED = "not reproduced"
PAPER_ONLY = "holds only against the paper's attacker"
RULES = (
    "A published figure is reproduced if our 95% interval contains it or is better than it. "
    "A least L2 norm has no interval; it is reproduced if ours is within a tenth of it.",
    "“A beats B” is reproduced if the 95% interval of the difference (Newcombe's) is wholly on "
    "A's side. A correlation is reproduced if its 95% interval is above zero. CKA has no "
    "interval, so it must differ by 0.01. A cost is small if it is surely under two points.",
    "A claim about attacks that passes is put to the same rule again with the audit's figures, "
    "at an ε no larger than the paper's. If it fails then, it holds only against the paper's "
    "attacker. CW and JSMA have no ε, and the audit's headline ε stands in for them.",
)
SMALLER_NETWORKS = (
    "These networks are narrower and more briefly trained than the papers'. A verdict “at this "
    "size” compares them with each other, and says nothing of the full ones. Published figures get "
    "no verdict. Nor does gradient alignment, whose classifier trains as briefly as a detector. "
    "If even the plain detector (reinit) flags most clean images, nothing gets a verdict."
)
_SMALL_COST = 0.02
_CKA_GAP = 0.01
_PAPER_ATTACKS = ("fgsm", "bim", "pgd", "cw")


class Claim(NamedTuple):
    paper: str
    claim: str
    published: str
    ours: str
    audit: str
    verdict: str
    needs_full_size: bool = False


def claims_table(results: Results) -> pd.DataFrame:
    """One row per claim. Each seed is judged on its own, and any disagreement is reported."""
    table = pd.DataFrame(_claims(results))
    seeds = results.by_seed()
    if len(seeds) > 1:
        verdicts = zip(*([claim.verdict for claim in _claims(seed)] for seed in seeds), strict=True)
        table["verdict"] = [_across_seeds(Counter(each)) for each in verdicts]
    if results.is_sample:
        table["verdict"] = f"no verdict: {results.manifest['data']['name']}"
    elif results.settings["profile"] == "quick":
        table["verdict"] = "no verdict: quick profile"
    elif not results.settings["full_size"] and _is_undertrained(results):
        table["verdict"] = "no verdict: undertrained networks"
    elif not results.settings["full_size"]:
        table["verdict"] += ", at this size"
        table.loc[table["needs_full_size"], "verdict"] = "no verdict: smaller network"
    return table.drop(columns="needs_full_size").rename(columns=str.capitalize)


def measured(results: Results, figure: Published) -> Number:
    """Our number for a published one."""
    attacker = {"clean": "", "joint": "joint-step"}.get(figure.study, "white-box")
    labels = {"defense": figure.defense, "attack": figure.attack, "eps": figure.eps}
    return results.one(figure.study, figure.metric, attacker=attacker, **labels)


def difference(a: Number, b: Number) -> Number:
    """a - b for two rates, with Newcombe's interval."""
    value = a.value - b.value
    low = value - np.hypot(a.value - a.low, b.high - b.value)
    high = value + np.hypot(a.high - a.value, b.value - b.low)
    return Number(a.metric, value, low, high, np.nan, np.nan, np.nan)


def verdict(holds: bool, holds_under_audit: bool = True) -> str:
    if not holds:
        return NOT_REPRODUCED
    return REPRODUCED if holds_under_audit else PAPER_ONLY


def _is_undertrained(results: Results) -> bool:
    return results.one("clean", "fpr", defense="reinit").value > 0.5


def _across_seeds(counts: Counter[str]) -> str:
    if len(counts) == 1:
        return next(iter(counts))
    return "changes with the seed: " + ", ".join(
        f"{name} ({n})" for name, n in counts.most_common()
    )


def _claims(results: Results) -> Iterator[Claim]:
    figures = list(published(results.settings["dataset"]))
    yield from _detector_comparisons(results, figures)
    yield from _diversity_claims(results)
    yield from _filter_claims(results)
    yield from (_figure_claim(results, figure) for figure in figures if figure.defense != "none")


def _audit(results: Results, defense: str, eps: float | None) -> tuple[Number, float]:
    """The audit's success rate at the largest eps that is no larger than `eps`."""
    labels = {"defense": defense, "attack": "audit"}
    rows = [
        row
        for study in ("audit", "audit-curve")
        for row in results.select(study, "success_rate", **labels)
    ]
    allowed = [row for row in rows if eps is None or row["eps"] <= eps]
    row = (
        max(allowed, key=lambda row: row["eps"])
        if allowed
        else min(rows, key=lambda row: row["eps"])
    )
    return row["number"], row["eps"]


def _figure_claim(results: Results, figure: Published) -> Claim:
    ours, value = measured(results, figure), figure.value
    shown, audit, survives = (
        f"{value:.2%}" if figure.metric == "accuracy" else f"{value:.1%}",
        "",
        True,
    )
    if figure.metric == "min_l2":
        shown, holds = f"{value:.2f}", abs(ours.value - value) <= 0.1 * value
    elif figure.metric in ("accuracy", "tpr"):
        holds = ours.high >= value and ours.n > 0
    else:
        holds = ours.low <= value and ours.n > 0
    if figure.metric in ("tpr", "success_rate"):
        broken, eps = _audit(results, figure.defense, figure.eps)
        # Every image that the audit breaks fools the classifier and is not flagged.
        survives = broken.low <= (value if figure.metric == "success_rate" else 1 - value)
        audit = f"success {broken} at ε = {eps:g}"
    metric = metric_label(figure.metric)
    under = f", {attack_label(figure.attack, figure.eps)}" if figure.attack else ""
    text = f"Table {figure.table}: {figure.defense} {metric}{under}"
    return Claim(
        "Alam", text, shown, str(ours), audit, verdict(holds, survives), needs_full_size=True
    )


def _beats(
    results: Results,
    paper: str,
    text: str,
    shown: str,
    study: str,
    pair: tuple[str, str],
    **labels: Any,
) -> Claim:
    """The claim that the first defense of `pair` lets fewer attacks succeed than the second."""
    ours = difference(
        *(results.one(study, "success_rate", defense=name, **labels) for name in pair)
    )
    (first, eps), (second, _) = (_audit(results, name, labels["eps"]) for name in pair)
    audit = difference(first, second)
    text = f"{text}, {labels['attacker']} {attack_label(labels['attack'], labels['eps'])}"
    outcome = verdict(ours.high < 0, audit.high < 0)
    return Claim(
        paper, text, shown, f"success differs by {ours}", f"by {audit} at ε = {eps:g}", outcome
    )


def _detector_comparisons(results: Results, figures: list[Published]) -> Iterator[Claim]:
    table_vii = {(f.defense, f.attack): f for f in figures if f.table == "VII"}
    for text, pair in (
        ("Split-and-shuffle beats no detector", ("shuffle9", "none")),
        ("Split-and-shuffle beats reinit", ("shuffle9", "reinit")),
        ("Split-and-shuffle beats gradient alignment", ("shuffle9", "gradient-alignment")),
        ("Split-and-shuffle beats the adversarial detector", ("shuffle9", "adversarial-detector")),
        ("T9 beats T4", ("shuffle9", "shuffle4")),
        ("Contrast beats no detector", ("contrast", "none")),
        ("Contrast beats reinit", ("contrast", "reinit")),
        ("Contrast beats a random mask", ("contrast", "random-mask")),
    ):
        for attack in _PAPER_ATTACKS:
            shown = "implied; not tested" if "random-mask" in pair else "yes"
            if (pair[1], attack) in table_vii:
                first, second = (table_vii[name, attack].value for name in pair)
                if first >= second:
                    continue  # the paper does not claim this one
                shown = f"{first:.1%} against {second:.1%}"
            labels = {
                "attacker": "white-box",
                "attack": attack,
                "eps": table_vii["reinit", attack].eps,
            }
            claim = _beats(results, "Alam", text, shown, "comparison", pair, **labels)
            yield claim._replace(needs_full_size="gradient-alignment" in pair)

    for name in ("shuffle4", "shuffle9"):
        pair = name, f"{name}-disjoint"
        gain = difference(*(results.one("clean", "accuracy", defense=each) for each in pair))
        text = f"Overlapping tiles are more accurate than disjoint ones, {name}"
        yield Claim("Alam", text, "yes", f"accuracy differs by {gain}", "", verdict(gain.low > 0))
    if results.settings["dataset"] == "mnist":
        yield from (_knowledge_claim(results, name) for name in ("shuffle4", "shuffle9"))


def _knowledge_claim(results: Results, name: str) -> Claim:
    blind, joint = (
        max((row["number"] for row in rows), key=lambda number: number.value)
        for rows in (
            [
                row
                for row in results.select(
                    "detection", "success_rate", defense=name, attacker="white-box"
                )
                if row["attack"] in _PAPER_ATTACKS
            ],
            results.select("joint", "success_rate", defense=name),
        )
    )
    broken, eps = _audit(results, name, None)
    ours, audit = difference(joint, blind), difference(broken, blind)
    return Claim(
        "Alam",
        f"Perfect knowledge does not beat zero knowledge, {name} (each at its best)",
        "yes",
        f"success differs by {ours}",
        f"by {audit} at ε = {eps:g}",
        verdict(ours.low <= 0, audit.low <= 0),
    )


def _diversity_claims(results: Results) -> Iterator[Claim]:
    cka = {row["defense"]: row["value"] for row in results.select("similarity", "mean_cka")}
    for lower, higher in (("shuffle4", "reinit"), ("shuffle9", "shuffle4"), ("contrast", "reinit")):
        both = f"{cka[lower]:.3f} against {cka[higher]:.3f}"
        yield Claim(
            "Alam",
            f"{lower} has lower CKA than {higher}",
            "yes",
            both,
            "",
            verdict(cka[higher] - cka[lower] >= _CKA_GAP),
        )

    names = [name for name in cka if name != "untrained"]
    eps = results.settings["comparison_eps"]
    transfer = [
        results.one("comparison", "success_rate", defense=name, attack="pgd").value
        for name in names
    ]
    audited = [_audit(results, name, eps)[0].value for name in names]
    ours, audit = (
        _correlation([cka[name] for name in names], rates) for rates in (transfer, audited)
    )
    text = f"Lower CKA means lower transfer, PGD {eps:g} over {len(names)} detectors"
    yield Claim(
        "Alam",
        text,
        "yes",
        f"Spearman {ours}",
        f"Spearman {audit}",
        verdict(ours.low > 0, audit.low > 0),
    )

    low, _, high = (row["number"] for row in results.select("theta5", "accuracy", attack=""))
    gain = difference(high, low)
    yield Claim(
        "Alam",
        "A higher θ5 raises accuracy",
        "yes",
        f"accuracy differs by {gain}",
        "",
        verdict(gain.low > 0),
    )
    first, _, last = (row["value"] for row in results.select("theta5", "mean_cka"))
    yield Claim(
        "Alam",
        "A higher θ5 raises CKA",
        "yes",
        f"{last:.3f} against {first:.3f}",
        "",
        verdict(last - first >= _CKA_GAP),
    )


def _correlation(a: list[float], b: list[float]) -> Number:
    """Spearman's rho, with a Fisher interval. It is undefined if either side is constant."""
    varies = np.ptp(a) > 0 and np.ptp(b) > 0
    rho = spearmanr(a, b).statistic if varies else np.nan
    margin = 1.96 * np.sqrt(1.06 / (len(a) - 3))
    low, high = np.tanh(np.arctanh(np.clip(rho, -0.999999, 0.999999)) + np.array([-margin, margin]))
    return Number("rho", rho, low, high, np.nan, np.nan, np.nan)


def _filter_claims(results: Results) -> Iterator[Claim]:
    eps = results.settings["comparison_eps"]
    for kernel in ("filter1", "filter2"):
        selective = f"selective-{kernel}"
        for text, other in (
            ("no filtering", "unfiltered"),
            ("conventional filtering", f"conventional-{kernel}"),
        ):
            for attacker in ("white-box", "transfer"):
                for attack, size in (("fgsm", eps), ("jsma", None)):
                    labels = {"attacker": attacker, "attack": attack, "eps": size}
                    claim = f"Selective beats {text}, {kernel}"
                    yield _beats(
                        results, "SSCNets", claim, "yes", "ssc", (selective, other), **labels
                    )
        cost = difference(
            *(
                results.one("ssc", "accuracy", defense=name, attack="")
                for name in ("unfiltered", selective)
            )
        )
        text = f"Selective filtering costs little clean accuracy, {kernel}"
        yield Claim(
            "SSCNets",
            text,
            "yes",
            f"costs {cost}",
            "",
            verdict(cost.high < _SMALL_COST),
            needs_full_size=True,
        )
