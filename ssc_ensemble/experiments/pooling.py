"""What a study yields, and how its trials become the rows of results.csv."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..common.checks import Array
from ..metrics.jackknife import Estimate, Interval, Tally
from .catalog import METRICS, Scale
from .jobs import Arrays, Job

Row = dict[str, Any]
Inputs = tuple[Job | tuple[Job, ...], ...]
Load = Callable[[Inputs], tuple[Any, ...]]
LABELS = ("study", "defense", "attacker", "attack", "eps", "setting", "metric")
COLUMNS = (
    *("dataset", "seed", *LABELS, "value", "low", "high", "count", "n"),
    *("without_seed", "without_images"),
)


class Observation(NamedTuple):
    """One metric in one trial. `n` is the number of images, where the tally does not show it."""

    metric: str
    tally: Tally
    eps: float | None = None
    setting: float | str | None = None
    n: int | None = None


class Trial(NamedTuple):
    """The jobs that measure one trained defense, and the seeds that trained it."""

    seeds: frozenset[int]
    inputs: Inputs


@dataclass(frozen=True)
class Measure:
    """`observe` takes the results of one trial's inputs. Each row also gets `labels`."""

    observe: Callable[..., Iterable[Observation]]
    trials: Sequence[Trial]
    labels: Row

    @property
    def inputs(self) -> Inputs:
        return tuple(part for trial in self.trials for part in trial.inputs)

    def rows(self, load: Load) -> Iterator[Row]:
        """For each metric: a row for each seed's own networks, and one that pools all trials."""
        found = defaultdict(list)
        for trial in self.trials:
            for each in self.observe(*load(trial.inputs)):
                found[each.metric, each.eps, each.setting].append((trial.seeds, each))
        for trials in found.values():
            for seeds, each in trials:
                if len(seeds) == 1:
                    row = _row([(seeds, each)], replicates=len(trials) == 1)
                    yield self.labels | row | {"seed": min(seeds)}
            if len(trials) > 1:
                yield self.labels | _row(trials, replicates=True)


@dataclass(frozen=True)
class Picture:
    """Arrays for one of the report's image figures, computed from the results of `inputs`."""

    name: str
    arrays: Callable[..., Arrays]
    inputs: Inputs


@dataclass(frozen=True)
class AuditWarnings:
    """The signs, in these audits of one defense, that the true error is higher."""

    defense: str
    inputs: tuple[Job, ...]

    def records(self, load: Load) -> Iterator[Row]:
        for job, result in zip(self.inputs, load(self.inputs), strict=True):
            for eps, text in zip(result["warning_eps"], result["warnings"], strict=True):
                place = {"defense": self.defense, "seed": job.arguments["seed"]}
                yield place | {"eps": float(eps), "warning": str(text)}


Study = Iterator[Measure | Picture | AuditWarnings]


def interval(estimate: Estimate, scale: Scale, images: float) -> Interval:
    if scale is Scale.RATE:
        return estimate.rate_interval(images)
    if not estimate.margin:  # one value from one seed: nothing shows how it would vary
        return np.nan, np.nan
    if scale is Scale.NORM:
        return estimate.positive_interval()
    low, high = np.clip([estimate.value - estimate.margin, estimate.value + estimate.margin], 0, 1)
    return low, high


def _row(trials: list[tuple[frozenset[int], Observation]], replicates: bool) -> Row:
    seeds, observations = zip(*trials, strict=True)
    first, tallies = observations[0], [each.tally for each in observations]
    estimate, scale = Estimate.pooled(tallies, seeds), METRICS[first.metric].scale
    images = first.n or float(np.mean([tally.counts[0] for tally in tallies]))
    low, high = interval(estimate, scale, images)
    row = {
        "metric": first.metric,
        "eps": first.eps,
        "setting": first.setting,
        "value": estimate.value,
        "low": low,
        "high": high,
        "count": round(first.tally.sums[0]) if scale is Scale.RATE and len(trials) == 1 else None,
        "n": round(images),
        "without_seed": _as_text(estimate.without_seed) if replicates else None,
        "without_images": _as_text(estimate.without_images) if replicates else None,
    }
    return {key: value for key, value in row.items() if value is not None}


def _as_text(values: Array) -> str:
    return " ".join(f"{value:.6g}" for value in values)
