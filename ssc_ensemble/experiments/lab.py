"""Turns the names that studies use, such as "shuffle9", into jobs."""

import zlib
from dataclasses import dataclass, replace
from typing import Any

from ..defenses.shuffle import TILINGS
from . import attack_jobs, train_jobs
from .attack_jobs import Attack
from .jobs import Job
from .settings import Architecture, Settings
from .train_jobs import Filter, Recipe

Defense = tuple[Job, ...]  # a classifier, then its detectors

DETECTORS = (
    *TILINGS,
    "contrast",
    "random-mask",
    "reinit",
    "adversarial-detector",
    "gradient-alignment",
)
FILTERS = {
    "unfiltered": None,
    "conventional-filter1": Filter("filter1", selective=False),
    "conventional-filter2": Filter("filter2", selective=False),
    "selective-filter1": Filter("filter1"),
    "selective-filter2": Filter("filter2"),
}
HEADLINE = ("none", "shuffle9", "contrast", "reinit", "selective-filter2", "ssc+shuffle9")
ABLATION = ("none", "ssc", "shuffle9", "ssc+shuffle9")


@dataclass(frozen=True)
class Lab:
    """The jobs for one dataset and one seed."""

    settings: Settings
    train: Job
    test: Job
    train_count: int
    shape: tuple[int, ...]
    classes: int
    seed: int

    def defense(self, name: str) -> Defense:
        if name in FILTERS:
            return (self.filtered(FILTERS[name]),)
        if name == "gradient-alignment":
            pair = self._training(train_jobs.train_misaligned, self._recipe(name), passes=6)
            return tuple(
                Job(train_jobs.take_member, {"ensemble": pair, "index": i}) for i in (0, 1)
            )
        classifier = self.classifier(Filter() if name.startswith("ssc") else None)
        return (classifier,) if name in ("none", "ssc") else (classifier, self.detector(name))

    def stand_in(self, name: str) -> Defense:
        """The grey-box attacker's copy: the real classifier, and detectors of their own."""
        classifier, *detectors = self.defense(name)
        method = "reinit" if name == "gradient-alignment" else name
        return (classifier, self.detector(method, attackers=True)) if detectors else (classifier,)

    def classifier(self, filter: Filter | None = None) -> Job:
        recipe = self._recipe(
            "classifier", schedule=self.settings.classifier_schedule, filter=filter
        )
        return self._training(train_jobs.train, recipe)

    def detector(self, name: str, k: float | None = None, attackers: bool = False) -> Job:
        method = name.removeprefix("ssc+")
        recipe = self._recipe(
            f"attacker's {method}" if attackers else method,
            tiles=TILINGS.get(method),
            filter=Filter() if method != name else None,
        )
        if attackers:
            recipe = _with_epochs(recipe, self.settings.minor_epochs)
        elif method.endswith("-disjoint"):
            recipe = _with_epochs(
                recipe, recipe.schedule.epochs * self.settings.disjoint_epoch_factor
            )
        if method == "adversarial-detector":
            eps = self.settings.comparison_fgsm_eps
            return self._training(
                train_jobs.train_on_attacks, recipe, 1.5, classifier=self.classifier(), eps=eps
            )
        masks = self.masks(k) if method in ("contrast", "random-mask") else None
        if method == "random-mask":
            masks = Job(train_jobs.scatter_masks, {"masks": masks, "seed": recipe.seed})
        return self._training(
            train_jobs.train, recipe, 2 if recipe.tiles and recipe.tiles[1] else 1, masks=masks
        )

    def masks(self, k: float | None = None) -> Job:
        count, k = self.settings.significance_images, k or self.settings.contrast_k[1]
        arguments = {"classifier": self.classifier(), "data": self.train, "count": count, "k": k}
        return Job(train_jobs.find_masks, arguments, cost=400 * count)

    def filtered(self, filter: Filter | None, minor: bool = False) -> Job:
        """The SSCNets paper's network."""
        settings = self.settings
        recipe = self._recipe(
            "sscnets",
            architecture=settings.ssc_network,
            schedule=settings.ssc_schedule,
            filter=filter,
        )
        return self._training(
            train_jobs.train, _with_epochs(recipe, settings.minor_epochs) if minor else recipe
        )

    def substitute(self) -> Defense:
        schedule = self.settings.substitute_schedule
        recipe = self._recipe(
            "substitute", architecture=Architecture("substitute_cnn"), schedule=schedule
        )
        return (self._training(train_jobs.train, recipe, passes=0.3),)

    def untrained(self) -> Job:
        return Job(
            train_jobs.leave_untrained, {"recipe": self._recipe("untrained"), "shape": self.shape}
        )

    def attack(self, name: str, eps: float | None = None) -> Attack:
        if name == "cw":
            return Attack(name, None, self.settings.cw_steps, self.settings.cw_search_steps)
        return Attack(name, eps, 1 if name.endswith("fgsm") else self.settings.steps)

    def craft(self, source: Defense, attack: Attack, count: int | None = None) -> Job:
        slow = attack.name in ("cw", "jsma")
        count = count or (self.settings.slow_attack_images if slow else self.settings.attack_images)
        arguments = {
            "source": source,
            "attack": attack,
            "data": self.test,
            "count": count,
            "seed": self.seed,
        }
        return Job(
            attack_jobs.craft, arguments, cost=count * attack.steps * attack.search_steps / 2
        )

    def judge(self, defense: Defense, crafted: Job | None = None) -> Job:
        return Job(attack_jobs.judge, {"defense": defense, "images": crafted or self.test})

    def audit(
        self,
        defense: Defense,
        stand_in: Defense,
        count: int,
        budgets: tuple[float, ...],
        **options: Any,
    ) -> Job:
        arguments = {"defense": defense, "stand_in": stand_in, "data": self.test, "count": count}
        arguments |= {"budgets": budgets, "effort": self.settings.audit_effort, "seed": self.seed}
        return Job(attack_jobs.run_audit, arguments | options, cost=100 * count * len(budgets))

    def similarity(self, other: Job) -> Job:
        arguments = {"first": self.classifier(), "second": other, "data": self.test}
        return Job(attack_jobs.compare_layers, arguments | {"count": self.settings.cka_images})

    def _recipe(self, role: str, **changes: Any) -> Recipe:
        seed = zlib.crc32(f"{role} {self.seed}".encode())
        recipe = Recipe(self.settings.network, self.classes, self.settings.detector_schedule, seed)
        return replace(recipe, **changes)

    def _training(self, function: Any, recipe: Recipe, passes: float = 1, **arguments: Any) -> Job:
        cost = passes * recipe.schedule.epochs * self.train_count
        return Job(function, {"recipe": recipe, "data": self.train, **arguments}, cost)


def _with_epochs(recipe: Recipe, epochs: int) -> Recipe:
    return replace(recipe, schedule=replace(recipe.schedule, epochs=epochs))
