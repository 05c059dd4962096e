"""From jobs' results to the rows of results.csv."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from .. import metrics
from ..common.checks import Array
from ..metrics import Rate, Verdict
from .attack_jobs import Attack
from .jobs import Arrays, Job
from .lab import Defense, Lab

Row = dict[str, Any]
COLUMNS = (
    *("dataset", "seed", "study", "defense", "attacker", "attack", "eps", "setting"),
    *("metric", "value", "low", "high", "count", "n"),
)


@dataclass(frozen=True)
class Measure:
    """Rows to compute from the results of `jobs`. Each row also gets `labels`."""

    rows: Callable[..., Iterable[Row]]
    jobs: tuple[Job, ...]
    labels: Row


@dataclass(frozen=True)
class Picture:
    """Arrays for one of the report's image figures, computed from the results of `jobs`."""

    name: str
    arrays: Callable[..., Arrays]
    jobs: tuple[Job, ...]


Study = Iterator[Measure | Picture]


def rate_row(metric: str, rate: Rate, **labels: Any) -> Row:
    numbers = {"value": float(rate), "low": rate.low, "high": rate.high}
    return {"metric": metric, **numbers, "count": rate.count, "n": rate.total, **labels}


def mean_row(metric: str, values: Array) -> Row:
    """A mean with its 95% t interval."""
    row = {"metric": metric, "value": values.mean() if len(values) else np.nan, "n": len(values)}
    if len(values) > 1:
        margin = stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / np.sqrt(len(values))
        row |= {"low": values.mean() - margin, "high": values.mean() + margin}
    return row


def verdict_of(judged: Arrays, count: int | None = None) -> Verdict:
    return Verdict(*(judged[field][:count] for field in Verdict._fields))


def successes(clean: Arrays, attacked: Arrays) -> Array:
    """Per attacked image: right before, and accepted with a wrong label after."""
    y = attacked["y"]
    return verdict_of(clean, len(y)).accepted_right(y) & verdict_of(attacked).accepted_wrong(y)


def clean_accuracy(lab: Lab, network: Job, **labels: Any) -> Measure:
    return Measure(_accuracy, (lab.judge((network,)),), labels)


def _accuracy(judged: Arrays) -> Iterator[Row]:
    yield rate_row("accuracy", metrics.accuracy(verdict_of(judged), judged["y"]))


def clean_behaviour(lab: Lab, defense: Defense, /, **labels: Any) -> Measure:
    """The accuracy of the defense's classifier, and the share of clean images that it flags."""
    return Measure(
        lambda judged: (*_accuracy(judged), *clean_flags(judged)), (lab.judge(defense),), labels
    )


def clean_flags(judged: Arrays) -> Iterator[Row]:
    yield rate_row("fpr", metrics.false_positive_rate(verdict_of(judged)))


def under_attack(
    lab: Lab,
    defense: Defense,
    attack: Attack,
    source: Defense,
    count: int | None = None,
    /,
    **labels: Any,
) -> Measure:
    """Every metric of one attack, crafted on `source` and shown to `defense`."""

    def rows(clean: Arrays, attacked: Arrays) -> Iterator[Row]:
        y = attacked["y"]
        before, after = verdict_of(clean, len(y)), verdict_of(attacked)
        yield rate_row("accuracy", metrics.accuracy(after, y))
        yield rate_row("success_rate", metrics.success_rate(before, after, y))
        yield rate_row("undetected_error", metrics.undetected_error(before, after, y))
        if len(defense) > 1:
            yield rate_row("tpr", metrics.true_positive_rate(after, y))
            yield from clean_flags(clean)
        won = successes(clean, attacked)
        for norm in ("l0", "l2", "linf", "sum_of_squares"):
            yield mean_row(norm, attacked[norm][won])
        yield {
            "metric": "min_l2",
            "value": min(attacked["l2"][won], default=np.nan),
            "n": won.sum(),
        }

    jobs = lab.judge(defense), lab.judge(defense, lab.craft(source, attack, count))
    return Measure(rows, jobs, {"attack": attack.name, "eps": attack.eps, **labels})


def in_both_modes(
    lab: Lab, defense: Defense, attack: Attack, /, **labels: Any
) -> Iterator[Measure]:
    """White-box on the defense's classifier, and black-box by transfer from the substitute."""
    yield under_attack(lab, defense, attack, defense[:1], attacker="white-box", **labels)
    yield under_attack(lab, defense, attack, lab.substitute(), attacker="transfer", **labels)


def headline(lab: Lab, defense: Defense, classifier: Defense, name: str) -> Iterator[Measure]:
    """Clean behaviour, and Table VII's FGSM and PGD on the classifier."""
    settings, labels = lab.settings, {"study": "headline", "defense": name}
    yield clean_behaviour(lab, defense, **labels)
    for attack in (
        lab.attack("fgsm", settings.comparison_fgsm_eps),
        lab.attack("pgd", settings.comparison_eps),
    ):
        yield under_attack(lab, defense, attack, classifier, attacker="white-box", **labels)


def audited(job: Job, **labels: Any) -> Measure:
    """The rows of a `Lab.audit` job."""

    def rows(result: Arrays) -> Iterator[Row]:
        for eps, stage in zip(job.arguments["budgets"], result["stage"], strict=True):
            yield rate_row("undetected_error", Rate.of(stage != ""), eps=eps)
            yield rate_row("success_rate", Rate.of(stage[result["right"]] != ""), eps=eps)
            for name in np.unique(stage[stage != ""]):
                yield rate_row("broken_by", Rate.of(stage == name), eps=eps, setting=name)

    return Measure(rows, (job,), {"attacker": "full-knowledge", "attack": "audit", **labels})
