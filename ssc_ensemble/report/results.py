"""Reading a results folder."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ..common.checks import Array
from ..experiments.reproduce import RESULTS_FORMAT

_LABELS = ["study", "defense", "attacker", "attack", "eps", "setting", "metric"]
_RATES = ("accuracy", "success_rate", "undetected_error", "tpr", "fpr", "masked", "broken_by")
_METRIC_NAMES = {"tpr": "TPR", "fpr": "FPR", "min_l2": "least L2", "mean_cka": "mean CKA"}
_ATTACK_NAMES = {
    "deepfool": "DeepFool",
    "joint-fgsm": "joint step",
    "joint-pgd": "joint PGD",
    "audit": "audit",
}


class Number(NamedTuple):
    """One measurement. Over several seeds it is their mean, and `spread` their deviation."""

    metric: str
    value: float
    low: float
    high: float
    hits: float
    n: float
    spread: float

    def __str__(self) -> str:
        if np.isnan(self.value):
            return "none"
        scale, digits, unit = (100, 1, "%") if self.metric in _RATES else (1, 2, "")
        value, low, high, spread = (
            f"{scale * part:.{digits}f}" for part in (self.value, self.low, self.high, self.spread)
        )
        if not np.isnan(self.spread):
            return f"{value}{unit} ± {spread}"
        interval = "" if np.isnan(self.low) else f" [{low}, {high}]"
        count = "" if np.isnan(self.hits) else f" {self.hits:.0f}/{self.n:.0f}"
        return f"{value}{unit}{interval}{count}"


@dataclass(frozen=True)
class Results:
    rows: pd.DataFrame
    manifest: dict[str, Any]
    arrays: dict[str, Array]

    @classmethod
    def read(cls, folder: Path) -> Self:
        manifest = json.loads((folder / "manifest.json").read_text())
        if manifest["format_version"] > RESULTS_FORMAT:
            raise ValueError(f"{folder} was written by a later release; upgrade ssc-ensemble")
        text = dict.fromkeys(("attacker", "attack", "setting"), "")
        rows = pd.read_csv(folder / "results.csv", dtype=dict.fromkeys(text, str)).fillna(text)
        with np.load(folder / "examples.npz") as arrays:
            return cls(rows, manifest, dict(arrays))

    @property
    def settings(self) -> dict[str, Any]:
        return self.manifest["settings"]

    @property
    def is_sample(self) -> bool:
        return self.manifest["data"]["name"] != self.settings["dataset"]

    def by_seed(self) -> list[Self]:
        return [replace(self, rows=rows) for _, rows in self.rows.groupby("seed")]

    @cached_property
    def _studies(self) -> dict[tuple[str, str], list[dict[str, Any]]]:
        groups = self.rows.groupby(_LABELS, dropna=False, sort=False)
        table = groups[["value", "low", "high", "count", "n"]].mean()
        table["spread"] = groups["value"].std()
        studies: dict[tuple[str, str], list[dict[str, Any]]] = {}
        for row in table.reset_index().to_dict("records"):
            row["eps"] = None if np.isnan(row["eps"]) else row["eps"]
            row["number"] = Number(
                *(row[key] for key in ("metric", "value", "low", "high", "count", "n", "spread"))
            )
            studies.setdefault((row["study"], row["metric"]), []).append(row)
        return studies

    def select(self, study: str, metric: str, **labels: Any) -> list[dict[str, Any]]:
        """The matching rows, each with its labels and its `number`."""
        rows = self._studies.get((study, metric), [])
        return [row for row in rows if all(row[key] == value for key, value in labels.items())]

    def one(self, study: str, metric: str, **labels: Any) -> Number:
        (row,) = self.select(study, metric, **labels)
        return row["number"]

    def picture(self, name: str) -> dict[str, Array]:
        prefix = f"{name}/"
        return {k.removeprefix(prefix): v for k, v in self.arrays.items() if k.startswith(prefix)}


def attack_label(attack: str, eps: float | None = None) -> str:
    name = _ATTACK_NAMES.get(attack, attack.upper().replace("-FULL", " full"))
    return name if eps is None else f"{name} {eps:.3g}"


def metric_label(metric: str) -> str:
    return _METRIC_NAMES.get(metric, metric.replace("_", " "))
