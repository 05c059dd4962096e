"""Reading a results folder."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TextIO

import numpy as np
import pandas as pd

from ..common.checks import Array
from ..experiments.catalog import (
    CONTRAST,
    METRICS,
    MISALIGNED,
    SECOND_SEED,
    T4,
    T9,
    DefenseSpec,
    defense_named,
)
from ..experiments.pooling import LABELS
from ..experiments.reproduce import RESULTS_FORMAT
from ..metrics.jackknife import Estimate
from .numbers import Number

Row = dict[str, Any]
_TEXT = dict.fromkeys(("attacker", "attack", "setting", "without_seed", "without_images"), "")
_ATTACK_TITLES = {
    "bim": "BIM (weak step)",
    "pgd": "PGD (weak step)",
    "bim-full": "BIM (full step)",
    "pgd-full": "PGD (full step)",
    "deepfool": "DeepFool",
    "joint-fgsm": "joint step",
    "joint-pgd": "joint PGD",
    "audit": "audit",
}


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
        with np.load(folder / "examples.npz") as arrays:
            return cls.from_csv(folder / "results.csv", manifest, dict(arrays))

    @classmethod
    def from_csv(
        cls, csv: Path | TextIO, manifest: dict[str, Any], arrays: dict[str, Array]
    ) -> Self:
        rows = pd.read_csv(csv, dtype=dict.fromkeys(_TEXT, str))
        if manifest.get("format_version") == 1:
            rows, manifest = _from_format_1(rows, manifest)
        return cls(rows.fillna(_TEXT), manifest, arrays)

    @property
    def settings(self) -> dict[str, Any]:
        return self.manifest["settings"]

    @property
    def is_sample(self) -> bool:
        return self.manifest["data"]["name"] != self.settings["dataset"]

    @property
    def headline_audit_eps(self) -> tuple[float, float]:
        """One eps that separates the defenses, and the papers' own."""
        return self.settings["audit_eps"][0], self.settings["comparison_eps"]

    @property
    def user_defenses(self) -> list[DefenseSpec]:
        specs = map(defense_named, self.rows["defense"].unique())
        return [spec for spec in specs if spec.is_users]

    def on_side_schedule(self, spec: DefenseSpec) -> bool:
        return spec.side and bool(self.settings.get("side_schedule"))

    def fully_trained(self, specs: Iterable[DefenseSpec]) -> list[DefenseSpec]:
        return [spec for spec in specs if not self.on_side_schedule(spec)]

    @cached_property
    def _studies(self) -> dict[tuple[str, str], list[Row]]:
        groups = defaultdict(list)
        for row in self.rows.to_dict("records"):
            row["eps"] = None if np.isnan(row["eps"]) else row["eps"]
            groups[tuple(row[label] for label in LABELS)].append(row)
        found: list[Row] = [
            dict(zip(LABELS, labels, strict=True)) | {"number": _number(rows)}
            for labels, rows in groups.items()
        ]
        luck, studies = _luck(found), defaultdict(list)
        if not luck and not self.settings["full_size"]:
            luck = _luck_among_detectors(found)
        for row in found:
            spec = defense_named(row["defense"])
            # The sweep of k trains Contrast again, as a side study.
            spec = replace(spec, side=True) if row["study"] == "theta5" else spec
            row["title"] = spec.title
            row["number"] = replace(
                row["number"],
                luck=luck.get(_kind(row), np.nan),
                on_side_schedule=frozenset({self.on_side_schedule(spec)}),
            )
            studies[row["study"], row["metric"]].append(row)
        return studies

    def select(self, study: str, metric: str, **labels: Any) -> list[Row]:
        """The matching rows, each with its labels, its defense's `title` and its `number`."""
        rows = self._studies.get((study, metric), [])
        return [row for row in rows if all(_same(row[key], value) for key, value in labels.items())]

    def one(self, study: str, metric: str, defense: DefenseSpec, **labels: Any) -> Number:
        """The only matching number, or an empty one if this run did not measure it."""
        rows = self.select(study, metric, defense=defense.name, **labels)
        (number,) = [row["number"] for row in rows] or [Number(metric)]
        return number

    def audited(self, defense: DefenseSpec, eps: float, metric: str = "undetected_error") -> Number:
        rows = [
            row
            for study in ("audit", "harden", "headline")
            for row in self.select(study, metric, defense=defense.name, attack="audit", eps=eps)
        ]
        return rows[0]["number"] if rows else Number(metric)

    def picture(self, name: str) -> dict[str, Array]:
        prefix = f"{name}/"
        return {k.removeprefix(prefix): v for k, v in self.arrays.items() if k.startswith(prefix)}


def attack_label(attack: str, eps: float | None = None) -> str:
    name = _ATTACK_TITLES.get(attack, attack.upper())
    return name if eps is None else f"{name} {eps:.3g}"


def metric_label(metric: str) -> str:
    return METRICS[metric].title


def _same(stored: Any, wanted: Any) -> bool:
    if isinstance(stored, float) and isinstance(wanted, float):
        return abs(stored - wanted) <= 1e-5 * wanted  # results.csv keeps six digits
    return stored == wanted


def _number(rows: list[Row]) -> Number:
    """One number from its rows: one for each seed, and one with no seed that pools them."""
    own = [row for row in rows if not pd.isna(row["seed"])]
    per_seed = tuple(row["value"] for row in own)
    whole = [row for row in rows if pd.isna(row["seed"])] or own
    if len(whole) > 1:  # format 1 pooled nothing
        mean = float(pd.Series(per_seed).mean())
        return Number(own[0]["metric"], mean, n=own[0]["n"], seeds=len(own), per_seed=per_seed)
    (row,) = whole
    replicates = [np.array(row[key].split(), float) for key in ("without_seed", "without_images")]
    return Number(
        **{key: row[key] for key in ("metric", "value", "low", "high", "n")},
        hits=row["count"],
        seeds=len(own),
        per_seed=per_seed,
        estimate=Estimate(row["value"], *replicates) if len(replicates[1]) else None,
        covers_training=len(own) > 1,
    )


def _kind(row: Row) -> tuple[Any, ...]:
    """Numbers whose luck is comparable: on clean images, under attack, or audited at one eps."""
    return row["metric"], bool(row["attack"]), row["eps"] if row["attack"] == "audit" else None


def _luck(rows: list[Row]) -> dict[tuple[Any, ...], float]:
    """For each kind of number, the largest standard deviation between seeds."""
    largest: dict[tuple[Any, ...], float] = {}
    for row in rows:
        values = np.array(row["number"].per_seed)
        # Gradient alignment's penalty takes hold in some seeds only. Nothing else is trained so.
        if len(values) > 1 and np.isfinite(values).all() and row["defense"] != MISALIGNED.name:
            largest[_kind(row)] = max(largest.get(_kind(row), 0), values.std(ddof=1))
    return largest


def _luck_among_detectors(rows: list[Row]) -> dict[tuple[Any, ...], float]:
    """A bound on one seed's luck: these detectors differ by their seeds, and by their methods."""
    names = {spec.name for spec in (T4, T9, CONTRAST, SECOND_SEED)}
    alike, largest = defaultdict(list), defaultdict[tuple[Any, ...], float](float)
    for row in (row for row in rows if row["defense"] in names):
        labels = tuple(row[label] for label in LABELS if label != "defense")
        alike[_kind(row), labels].append(row["number"].value)
    for (kind, _), values in alike.items():
        if np.isfinite(values).sum() == len(names):
            # Doubled, since four values give a rough deviation, and they share one classifier.
            largest[kind] = max(largest[kind], 2 * np.std(values, ddof=1))
    return largest


def _from_format_1(
    rows: pd.DataFrame, manifest: dict[str, Any]
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """It has no jackknife replicates, so its numbers are shown but decide no claim."""
    rows = rows.assign(without_seed="", without_images="")
    rows["study"] = rows["study"].replace("audit-curve", "audit")
    return rows, manifest | {"audit_warnings": None}
