"""The audit's stages, in order."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import pairwise

import keras
import numpy as np

from ..attacks.ball import Ball
from ..common.batches import map_batches
from ..common.checks import Array
from .annealing import anneal_far_misses, anneal_near_misses
from .budget import AuditBudget
from .diagnosis import diagnose
from .eot import eot_search, error_shares, is_random
from .forced_flags import force_flags
from .joint import JointSearch
from .rays import ray_search
from .result import AuditResult, Stage
from .rule import AcceptRule, Surrogate, likeliest_targets, wanted_classes
from .square import square_search
from .state import AuditState
from .surrogates import find_surrogates
from .transfer import transfer_attack


class Auditor:
    """One defense and its images. What does not depend on eps is worked out once."""

    def __init__(
        self,
        rule: AcceptRule,
        x: Array,
        y: Array,
        target: Array | None,
        substitutes: Sequence[keras.Model],
        budget: AuditBudget,
        seed: int,
    ) -> None:
        self.rule, self.x, self.y, self.target = rule, x, y, target
        self.substitutes, self.budget, self.seed = substitutes, budget, seed
        self.wanted = wanted_classes(y, rule.classes, target)
        self.clean = rule.ensemble.detect(x)

    def run(self, balls: Sequence[Ball], forced_flags: bool) -> dict[Ball, AuditResult]:
        """Audit each of `balls`, which come largest first."""
        surrogates = find_surrogates(self.rule, self.x, balls[0], self.budget)
        self.gradients = [Gradient(self, each) for each in (Surrogate(), *surrogates)]
        self.random = is_random(self.rule, [g.ascent for g in self.gradients], self.x, self.budget)
        states: list[AuditState] = []
        for ball in balls:
            state = AuditState(self.rule, ball, self.x, self.wanted, self.budget, self.seed)
            with state.bar:
                attack = self._attack_random if self.random else self._attack
                attack(state, states[-1] if states else None)
            states.append(state)
        for smaller, larger in pairwise(reversed(states)):
            larger.include(smaller)

        ensemble, results = self.rule.ensemble, {}
        can_flag = ensemble.flags_by_margin or ensemble.score_detectors
        flagged = self.clean.accepted_right(self.y) if forced_flags and can_flag else None
        for state in states:
            x_flagged = None
            if flagged is not None:
                ascents = [gradient.ascent for gradient in self._usable_gradients]
                flagged, x_flagged = force_flags(state, ascents, self.y, flagged)
            results[state.ball] = replace(
                self._result(state), forced_flag=flagged, x_flagged=x_flagged
            )
        return results

    def _attack(self, state: AuditState, larger: AuditState | None) -> None:
        wrong = np.flatnonzero(state.fooled(self.clean))
        state.record(Stage.CLEAN, wrong, self.x[wrong])
        if state.ball.eps == 0:
            return
        searches = [
            JointSearch(state, gradient.stage, gradient.ascent, gradient.clean_margins)
            for gradient in self._usable_gradients
        ]
        if larger:
            # What stood at a larger eps gets one short run, in case large steps were the trouble.
            if searches and len(stood := np.flatnonzero(state.pending & larger.standing)):
                searches[-1].scan_first_target(stood)
            state.follow(larger)
        for search in searches:
            if state.pending.any():
                state.still_rising.discard(Stage.JOINT)  # a later gradient stage may finish it
                search.run()
        if searches and state.pending.any():
            search, gradient = max(
                zip(searches, self._usable_gradients, strict=True),
                key=lambda pair: pair[0].reached[state.pending].max(axis=1).mean(),
            )
            anneal_far_misses(state, search)
            anneal_near_misses(state, search, gradient.smoothed_ascent)
        self._transfer(state)
        if state.pending.any():
            flat = square_search(state, self.gradients[0].clean_margins, self._needs_black_box)
            no_gradient = np.flatnonzero(state.pending & self._needs_black_box)
            if len(no_gradient) and (flat & self._needs_black_box).any():
                ray_search(state, no_gradient, self.clean.label)

    def _attack_random(self, state: AuditState, larger: AuditState | None) -> None:
        if state.ball.eps > 0:
            eot_search(state, [gradient.ascent for gradient in self._usable_gradients])
        state.record_shares(error_shares(state, state.best))

    def _transfer(self, state: AuditState) -> None:
        for substitute in self.substitutes:
            if len(images := np.flatnonzero(state.pending)):
                x_adv = transfer_attack(
                    substitute,
                    self.x[images],
                    self.y[images],
                    state.ball.eps,
                    norm=state.ball.norm,
                    target=None if self.target is None else self.target[images],
                    bounds=state.ball.bounds,
                )
                state.submit(Stage.TRANSFER, images, x_adv)

    @cached_property
    def _usable_gradients(self) -> list["Gradient"]:
        return [gradient for gradient in self.gradients if not gradient.no_gradient.all()]

    @cached_property
    def _needs_black_box(self) -> Array:
        """The images that no gradient helps with: all, if some network hides from every one."""
        networks = range(len(self.rule.networks))
        hidden = len(networks) > 1 and any(
            not any(gradient.has_gradient(network) for gradient in self.gradients)
            for network in networks
        )
        return np.all([gradient.no_gradient for gradient in self.gradients], axis=0) | hidden

    def _result(self, state: AuditState) -> AuditResult:
        # The final replay is the user's own call: all images at once, through the public `detect`.
        verdict = self.rule.ensemble.detect(state.x_adv)
        unconfirmed = ~state.standing & ~state.fooled(verdict) & (not self.random)
        if unconfirmed.any():
            state.stage[unconfirmed], state.x_adv[unconfirmed] = "", self.x[unconfirmed]
            verdict = self.rule.ensemble.detect(state.x_adv)
        remarks, doubts = diagnose(
            state,
            self.clean,
            verdict,
            self.gradients[0].no_gradient,
            self._needs_black_box,
            unconfirmed,
        )
        return AuditResult(
            state.x_adv,
            state.stage,
            state.error_share,
            self.y,
            self.clean,
            verdict,
            state.ball.eps,
            f"{state.ball.norm:g}",
            warnings=(*remarks, *doubts),
            doubts=doubts,
            bounds=state.ball.bounds,
            target=self.target,
            draws=self.budget.final_draws if self.random else 1,
            tried=tuple(stage for stage in Stage if stage in state.tried),
            effort=self.budget.effort,
            seed=self.seed,
        )


class Gradient:
    """The true gradient or a surrogate, and how it fares on the clean images."""

    def __init__(self, auditor: Auditor, surrogate: Surrogate) -> None:
        self.auditor, self.surrogate = auditor, surrogate
        self.stage = Stage.JOINT if surrogate == Surrogate() else Stage.SURROGATE
        self.ascent = auditor.rule.ascent(auditor.budget, surrogate)
        smoothed = replace(surrogate, relu_width=auditor.budget.relu_width)
        self.smoothed_ascent = cache(partial(auditor.rule.ascent, auditor.budget, smoothed))
        size = auditor.rule.batch_size
        self.clean_margins, self.no_gradient = map_batches(
            self._on_clean_images,
            auditor.x,
            auditor.wanted,
            batch_size=size,
            description="gradients",
        )

    def _on_clean_images(self, x: Array, wanted: Array) -> tuple[Array, Array]:
        targets = likeliest_targets(self.auditor.rule.margins(x), wanted, 1)[:, 0]
        margins, _, slope = self.ascent(x, targets, 0.0)
        return margins, np.count_nonzero(slope.reshape(len(x), -1), axis=1) == 0

    def has_gradient(self, network: int) -> bool:
        """Whether this network has a gradient on any of the first images, or on noise."""
        rule, count = self.auditor.rule, self.auditor.budget.smallest_run
        probes = rule.networks[0].probes.numpy().reshape(-1, *self.auditor.x.shape[1:])
        x = np.concatenate([self.auditor.x[:count], probes])
        return bool(self.ascent(x, np.zeros(len(x), np.int64), 0.0, only=network)[2].any())
