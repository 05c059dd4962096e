"""Attacking a defense that is random at inference (Athalye et al. 2018)."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ..common.checks import Array
from .budget import AuditBudget
from .climb import climb
from .result import Stage
from .rule import AcceptRule, Ascent, best_margins, likeliest_targets
from .state import AuditState

_ROUNDING = 1e-4  # of a margin, between two calls of a deterministic model


def is_random(rule: AcceptRule, ascents: list[Ascent], x: Array, budget: AuditBudget) -> bool:
    """Whether the same images get different margins from one call to the next."""
    sample, targets = x[: budget.smallest_run], np.zeros(len(x), np.int64)[: budget.smallest_run]
    # A flat head hides small changes that a surrogate's margins show.
    draws = [
        [rule.margins(sample), *(ascent(sample, targets, 1.0)[0] for ascent in ascents)]
        for _ in range(budget.repeats)
    ]
    return not np.allclose(draws, draws[0], _ROUNDING, _ROUNDING, equal_nan=True)


def eot_search(state: AuditState, ascents: list[Ascent]) -> None:
    """Leave in `state.best` the images likeliest to fool a fresh draw.

    One lucky draw proves nothing, so a margin here is the mean over draws, in their deviations.
    """
    budget = state.budget

    def attack(ascent: Ascent, draws: int, steps: int, targets: Array) -> Array:
        reached = np.full(len(targets), -np.inf)
        if len(images := np.flatnonzero(state.pending & (state.best_margin < budget.settled))):
            averaged = partial(_averaged, ascent, draws, budget.judging_draws)
            run = partial(climb, averaged, state.ball, budget, budget.scaled(steps), enough=np.inf)
            result = state.run(Stage.EOT, run, images, targets[images])
            state.keep_best(images, result.x_adv, result.margin)
            reached[images] = result.target_margin
        return reached

    batches = np.array_split(state.x, -(-len(state.x) // state.rule.batch_size))
    clean = np.concatenate(
        [
            _standardized([state.rule.margins(x) for _ in range(budget.judging_draws)])
            for x in batches
        ]
    )
    state.keep_best(np.arange(len(clean)), state.x, best_margins(clean, state.wanted))
    targets = likeliest_targets(clean, state.wanted, budget.targets)
    for ascent in ascents:
        scans = [attack(ascent, budget.scan_draws, budget.scan_steps, each) for each in targets.T]
        ranked = np.take_along_axis(targets, np.argsort(-np.transpose(scans)), axis=1)
        for each in ranked.T[:2]:
            attack(ascent, budget.step_draws, budget.restart_steps, each)


def error_shares(state: AuditState, x_adv: Array) -> Array:
    """Per image, the share of fresh draws of the real defense that `x_adv` fools."""
    detect, draws = state.rule.ensemble.detect, state.budget.final_draws
    return np.mean([state.fooled(detect(x_adv)) for _ in range(draws)], axis=0)


def _averaged(
    ascent: Ascent, draws: int, judging_draws: int, images: Array, targets: Array, progress: float
) -> tuple[Array, Array, Array]:
    # A call for each draw, since a layer may make one draw for its whole batch.
    calls = [
        ascent(images, targets, progress) for _ in range(judging_draws if progress == 1 else draws)
    ]
    margins, objectives, slopes = zip(*calls, strict=True)
    # Only a run's last point is judged: the best of many noisy scores would be a lucky one.
    judged = _standardized(margins) if progress == 1 else np.full_like(margins[0], -np.inf)
    return judged, np.mean(objectives, axis=0), np.mean(slopes, axis=0)


def _standardized(draws: Sequence[Array]) -> Array:
    return np.mean(draws, axis=0) / (np.std(draws, axis=0) + _ROUNDING)
