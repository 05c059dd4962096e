"""The audit's two entry points."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import keras
import numpy as np
from numpy.typing import ArrayLike

from ..common.budget import budget_or_default, check_budget
from ..common.checks import Bounds, check_number, check_targets
from . import setup
from .budget import AuditBudget
from .result import AuditResult
from .rule import prepare_attack
from .stages import Auditor

log = logging.getLogger(__name__)


def audit(
    model: keras.Model,
    x: ArrayLike,
    y: ArrayLike | None = None,
    eps: float | None = None,
    *,
    target: ArrayLike | None = None,
    norm: float | str = "inf",
    bounds: Bounds | None = None,
    substitutes: Sequence[keras.Model] = (),
    effort: float = 1.0,
    seed: int = 0,
    forced_flags: bool = True,
    check_setup: bool = True,
) -> AuditResult:
    """Search for images within `eps` that a model or Ensemble accepts with a wrong label.

    Args:
        model: a Keras classifier or an `Ensemble`.
        x: the images.
        y: their true labels; the model's own predictions if left out.
        eps: the attacker's budget, in the units of `bounds`; 0.3 of that range by default.
        target: one class, or one for each image, that alone counts as a success. An image that
            is of its target class cannot be broken.
        norm: "inf" or 2.
        bounds: the range of the model's input: an Ensemble's own, or else (0, 1).
        substitutes: models or ensembles to transfer attacks from.
        effort: multiplies the steps, restarts and queries.
        seed: for the restarts and the searches.
        forced_flags: also try to get the good images flagged, if the defense can flag.
        check_setup: refuse a budget that is too small or too large to mean anything, and stop if
            another input range, preprocessing or class order is clearly more accurate.
    """
    if np.array(eps).ndim:
        raise TypeError("eps must be a number; for several budgets, call audit_curve")
    return audit_curve(
        model,
        x,
        y,
        [eps],
        target=target,
        norm=norm,
        bounds=bounds,
        substitutes=substitutes,
        effort=effort,
        seed=seed,
        forced_flags=forced_flags,
        check_setup=check_setup,
    )[0]


def audit_curve(
    model: keras.Model,
    x: ArrayLike,
    y: ArrayLike | None = None,
    eps: Sequence[float | None] = (),
    *,
    target: ArrayLike | None = None,
    norm: float | str = "inf",
    bounds: Bounds | None = None,
    substitutes: Sequence[keras.Model] = (),
    effort: float = 1.0,
    seed: int = 0,
    forced_flags: bool = True,
    check_setup: bool = True,
) -> list[AuditResult]:
    """An `audit` at each budget in `eps`, in that order.

    The results are nested: an image that is broken at one budget is broken at every larger one.

    Args:
        model: a Keras classifier or an `Ensemble`.
        x: the images.
        y: their true labels; the model's own predictions if left out.
        eps: the budgets, in the units of `bounds`.
        target, norm, bounds, substitutes, effort, seed, forced_flags, check_setup: as in `audit`.
    """
    if np.array(eps).ndim != 1 or not len(eps):
        raise ValueError(f"eps must be a list of one or more budgets, got {eps!r}")
    budget = AuditBudget(check_number("effort", effort, low=0.01))
    rule, images, labels, ball = prepare_attack(model, x, y, eps[0], norm, bounds)
    balls = [replace(ball, eps=budget_or_default(each, ball.bounds)) for each in eps]
    targets = check_targets(target, len(images), rule.classes)
    if check_setup:
        setup.check_setup(rule.ensemble, images, None if y is None else labels, ball.bounds)
        for each in balls:
            check_budget(each.eps, each.bounds, each.norm, images[0].size)
    auditor = Auditor(rule, images, labels, targets, substitutes, budget, seed)
    found = auditor.run(sorted(set(balls), key=lambda each: -each.eps), forced_flags)
    results = [replace(found[each], own_labels=y is None) for each in balls]
    for warning in dict.fromkeys(text for result in results for text in result.warnings):
        log.warning("audit: %s", warning)
    return results
