"""The record of one or two models' audits: what was tested, and what was found."""

import hashlib
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version

from ..adaptive import AuditResult, Stage
from ..common.checks import Array
from ..data import Reading
from ..metrics import PairedDifference, paired_difference

_PACKAGES = ("ssc-ensemble", "tensorflow", "keras", "numpy", "scipy")


@dataclass(frozen=True)
class ModelFile:
    """`preprocessing` is what the command put in front of the file's model, if anything."""

    name: str
    sha256: str
    preprocessing: str | None = None


@dataclass(frozen=True)
class ModelAudit:
    """One model's result at each eps."""

    file: ModelFile
    results: Sequence[AuditResult]

    @property
    def widest(self) -> AuditResult:
        """The result at the largest eps."""
        return max(self.results, key=lambda result: result.eps)


@dataclass(frozen=True)
class Comparison:
    """Two models at one eps. `difference` is in undetected error, the first's less the second's."""

    names: tuple[str, str]
    results: tuple[AuditResult, AuditResult]

    @property
    def difference(self) -> PairedDifference:
        return paired_difference(*(result.error_share for result in self.results))

    @property
    def lower(self) -> int | None:
        """Which model's error is surely the lower, if either's is."""
        return 0 if self.difference.high < 0 else 1 if self.difference.low > 0 else None


@dataclass(frozen=True)
class AuditReport:
    """Audits of the images `x`, all with the same budgets, target, effort and seed."""

    audits: Sequence[ModelAudit]
    x: Array
    class_names: Sequence[str]
    reading: Reading
    substitutes: Sequence[ModelFile] = ()

    @property
    def first(self) -> AuditResult:
        return self.audits[0].results[0]

    @property
    def each(self) -> list[tuple[ModelFile, AuditResult]]:
        return [(audit.file, result) for audit in self.audits for result in audit.results]

    @property
    def is_single(self) -> bool:
        return len(self.each) == 1

    @property
    def title(self) -> str:
        names = " and ".join(audit.file.name for audit in self.audits)
        return f"Audit of {names} on {self.reading.name}"

    @property
    def target(self) -> int | None:
        return None if self.first.target is None else int(self.first.target[0])

    @property
    def stages(self) -> list[Stage]:
        """Those that ran in any audit, in their order."""
        return [stage for stage in Stage if any(stage in result.tried for _, result in self.each)]

    @property
    def comparisons(self) -> list[Comparison]:
        if len(self.audits) != 2:
            return []
        first, second = self.audits
        pairs = zip(first.results, second.results, strict=True)
        return [Comparison((first.file.name, second.file.name), pair) for pair in pairs]

    @property
    def warnings(self) -> list[str]:
        """Each once, with the model and the budgets that it is about."""
        if self.is_single:
            return list(self.first.warnings)
        budgets: dict[tuple[str, str], list[str]] = {}
        for file, result in self.each:
            for text in result.warnings:
                budgets.setdefault((file.name, text), []).append(f"{result.eps:.4g}")
        return [f"{name} at eps {', '.join(eps)}: {text}" for (name, text), eps in budgets.items()]

    @cached_property
    def data_sha256(self) -> str:
        """Of the attacked images as float32, then any labels as int64, both little-endian."""
        digest = hashlib.sha256(self.x.astype("<f4").tobytes())
        if not self.first.own_labels:
            digest.update(self.first.y.astype("<i8").tobytes())
        return digest.hexdigest()

    @property
    def versions(self) -> dict[str, str]:
        return {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}
