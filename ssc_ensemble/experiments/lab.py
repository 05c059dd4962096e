"""Turns the defenses and attacks that studies name into jobs."""

import zlib
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from ..training import Schedule
from . import attack_jobs, inspect_jobs, train_jobs
from .attack_jobs import Attack, Method
from .catalog import NONE, SECOND_SEED, UNFILTERED, DefenseSpec
from .jobs import Job
from .settings import Settings
from .train_jobs import Architecture, Recipe
from .user_defenses import StoredDefense

Defense = tuple[Job, ...]  # a classifier, then its detectors
_SSCNET_COST = 7  # an image through that network, in images through the ensemble paper's


class Pairing(NamedTuple):
    """One trained instance of a defense. `lab` has the classifier's seed."""

    lab: "Lab"
    members: Defense
    seeds: frozenset[int]


@dataclass(frozen=True)
class Lab:
    """The jobs for one dataset. Each network comes from `seed`, which is one of `seeds`."""

    settings: Settings
    train: Job
    test: Job
    train_count: int
    shape: tuple[int, ...]
    classes: int
    seeds: tuple[int, ...]
    seed: int
    user_defenses: tuple[StoredDefense, ...] = ()

    def each(self) -> list[Self]:
        return [replace(self, seed=seed) for seed in self.seeds]

    def costly(self) -> Self:
        """The lab for a study that gets only the first seed, unless all are repeated."""
        return self if self.settings.repeat_all else replace(self, seeds=self.seeds[:1])

    def pairings(self, spec: DefenseSpec, crossed: bool = True) -> list[Pairing]:
        """The defense from each seed. If it can be, each detector is put with every classifier."""
        labs = (self.costly() if spec.is_costly else self).each()
        defenses = {lab.seed: lab.defense(spec) for lab in labs}
        crossed = crossed and spec.detector is not None and not spec.detector.depends_on_classifier
        return [
            Pairing(lab, (defenses[lab.seed][0], *defenses[seed][1:]), frozenset({lab.seed, seed}))
            for lab in labs
            for seed in (defenses if crossed else [lab.seed])
        ]

    def side_schedule(self, spec: DefenseSpec) -> Schedule | None:
        """The short schedule, if this defense's last member trains by it."""
        return self.settings.side_schedule if spec.side else None

    def defense(self, spec: DefenseSpec) -> Defense:
        if spec.misaligned:
            schedule = self.side_schedule(spec) or self.settings.detector_schedule
            recipe = self._recipe(spec.name, self.settings.network, schedule)
            pair = self._training(train_jobs.make_misaligned, recipe, passes=7)
            return tuple(
                Job(train_jobs.take_member, {"ensemble": pair, "index": i}) for i in (0, 1)
            )
        classifier = self.classifier(spec)
        return (classifier, self._detector(spec)) if spec.detector else (classifier,)

    def stand_in(self, spec: DefenseSpec) -> Defense:
        """The grey-box attacker's copy: the real classifier, and a detector of their own."""
        classifier, *detectors = self.defense(spec)
        if not detectors:
            return (classifier,)
        return classifier, self._detector(SECOND_SEED if spec.misaligned else spec, attackers=True)

    def classifier(self, spec: DefenseSpec = NONE) -> Job:
        settings = self.settings
        if not spec.retrained:
            network = self.classifier(UNFILTERED)
            return Job(train_jobs.put_behind, {"network": network, "filter": spec.filter})
        recipe = self._recipe("classifier", settings.network, settings.classifier_schedule)
        if spec.on_sscnet:
            own = settings.ssc_network, self.side_schedule(spec) or settings.ssc_schedule
            # Where both papers use one network, it is trained once.
            if own != (recipe.architecture, recipe.schedule):
                recipe = self._recipe("sscnets", *own)
        epochs = settings.minor_epochs if spec.brief else recipe.schedule.epochs
        recipe = replace(
            recipe, filter=spec.filter, schedule=replace(recipe.schedule, epochs=epochs)
        )
        return self._training(train_jobs.make_classifier, recipe, _passes(recipe))

    def masks(self, k: float | None = None) -> Job:
        count, k = self.settings.significance_images, k or self.settings.contrast_k[1]
        arguments = {"classifier": self.classifier(), "data": self.train, "count": count, "k": k}
        return Job(train_jobs.find_masks, arguments, cost=100 * count)

    def substitute(self) -> Defense:
        """The black-box attacker's network, which all seeds share unless all are repeated."""
        lab = self if self.settings.repeat_all else self.each()[0]
        schedule = self.settings.substitute_schedule
        recipe = lab._recipe("substitute", Architecture("substitute_cnn"), schedule)
        return (self._training(train_jobs.make_classifier, recipe, passes=0.5),)

    def untrained(self) -> Job:
        recipe = self._recipe("untrained", self.settings.network, self.settings.detector_schedule)
        return Job(train_jobs.leave_untrained, {"recipe": recipe, "shape": self.shape})

    def attack(self, method: Method, eps: float | None = None) -> Attack:
        if method is Method.CW:
            return Attack(method, None, self.settings.cw_steps, self.settings.cw_search_steps)
        return Attack(method, eps, 1 if method is Method.FGSM else self.settings.steps)

    def craft(self, source: Defense, attack: Attack, count: int) -> Job:
        # Shared by the seeds wherever the source is, so the attack's own seed is the run's.
        arguments = {"source": source, "attack": attack, "data": self.test, "count": count}
        cost = 5000 + count * attack.steps * attack.search_steps / 2
        return Job(attack_jobs.craft, arguments | {"seed": self.seeds[0]}, cost)

    def judge(self, defense: Defense, crafted: Job | None = None) -> Job:
        return Job(attack_jobs.judge, {"defense": defense, "images": crafted or self.test})

    def votes(self, defense: Defense, crafted: Job | None = None) -> tuple[Job, ...]:
        """Each member's own verdict, so that a new pairing runs no network."""
        return tuple(self.judge((member,), crafted) for member in defense)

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
        return Job(attack_jobs.run_audit, arguments | options, cost=300 * count * len(budgets))

    def similarity(self, other: Job) -> Job:
        arguments = {"first": self.classifier(), "second": other, "data": self.test}
        return Job(inspect_jobs.compare_layers, arguments | {"count": self.settings.cka_images})

    def _detector(self, spec: DefenseSpec, attackers: bool = False) -> Job:
        settings, kind = self.settings, spec.detector
        assert kind is not None
        schedule = self.side_schedule(spec) or settings.detector_schedule
        epochs = schedule.epochs
        if attackers:
            epochs = settings.minor_epochs
        elif not kind.overlap:
            epochs *= settings.disjoint_epoch_factor
        arguments = {
            "spec": kind,
            "classifier": self.classifier(),
            "data": self.train,
            "schedule": replace(schedule, epochs=epochs),
            "seed": self.seed,
            "position": int(attackers),
            "masks": self.masks(spec.k) if kind.mask else None,
            "eps": settings.comparison_fgsm_eps if kind.adversarial else None,
            "filter": spec.filter,
        }
        passes = 2 if kind.adversarial or (kind.grid and kind.overlap) else 1
        return Job(train_jobs.make_detector, arguments, passes * epochs * self.train_count)

    def _recipe(self, role: str, architecture: Architecture, schedule: Schedule) -> Recipe:
        seed = zlib.crc32(f"{role} {self.seed}".encode())
        return Recipe(architecture, self.classes, schedule, seed)

    def _training(self, function: Any, recipe: Recipe, passes: float) -> Job:
        cost = passes * recipe.schedule.epochs * self.train_count
        return Job(function, {"recipe": recipe, "data": self.train}, cost)


def _passes(recipe: Recipe) -> int:
    return _SSCNET_COST if recipe.architecture.builder == "ssc_cnn" else 1
