"""The audit's stages, in order."""

import logging
from collections.abc import Sequence

import keras
import numpy as np
from numpy.typing import ArrayLike

from ..common.batches import map_batches
from ..common.checks import Array, Bounds, check_number
from .joint import JointSearch
from .ledger import Ledger
from .opponent import confront, likeliest_targets
from .result import AuditResult
from .square import square_search
from .surrogates import surrogate_ascent
from .transfer import transfer_attack

log = logging.getLogger(__name__)


def audit(
    model: keras.Model,
    x: ArrayLike,
    y: ArrayLike | None = None,
    eps: float = 0.3,
    *,
    norm: float | str = "inf",
    bounds: Bounds | None = None,
    substitutes: Sequence[keras.Model] = (),
    effort: float = 1.0,
    seed: int = 0,
) -> AuditResult:
    """Search for images within `eps` that a model or Ensemble accepts with a wrong label.

    Args:
        model: a Keras classifier or an `Ensemble`.
        x: the images.
        y: their true labels; the model's own predictions if left out.
        eps: the attacker's budget, in the units of `bounds`.
        norm: "inf" or 2.
        bounds: the range of the model's input: an Ensemble's own, or else (0, 1).
        substitutes: models or ensembles to transfer attacks from.
        effort: multiplies the steps, restarts and queries.
        seed: for the restarts and the Square search.
    """
    check_number("effort", effort, low=0.01)
    opponent, images, labels, ball = confront(model, x, y, eps, norm, bounds)
    ensemble = opponent.ensemble
    ledger = Ledger(ensemble, ball, images, labels, opponent.batch_size, seed)
    ascent = opponent.ascent()

    def survey(x: Array, y: Array) -> tuple[Array, Array]:
        margins = opponent.margins(x)
        slope = ascent(x, likeliest_targets(margins, y, 1)[:, 0], np.float32(0))[2].numpy()
        return margins, ~slope.reshape(len(x), -1).any(axis=1)

    clean, blind = map_batches(
        survey, images, labels, batch_size=opponent.batch_size, description="survey"
    )
    if ball.eps > 0:
        if not blind.all():
            JointSearch(ledger, "joint", ascent, clean, effort).run()
        if ledger.standing.any() and (surrogate := surrogate_ascent(opponent, ball)):
            ledger.still_rising.clear()  # only the last gradient stage's state matters
            JointSearch(ledger, "surrogate", surrogate, clean, effort).run()
        for substitute in substitutes:
            if len(standing := np.flatnonzero(ledger.standing)):
                x_adv = transfer_attack(
                    substitute,
                    images[standing],
                    labels[standing],
                    eps,
                    norm=norm,
                    bounds=ball.bounds,
                )
                ledger.submit("transfer", standing, x_adv)
        unaided = blind & ~np.any(ledger.stage == "surrogate")
        square_search(ledger, opponent, clean, unaided, effort)

    ledger.bar.close()

    # The final replay is the user's own call: all images at once, through the public `detect`.
    verdict = ensemble.detect(ledger.x_adv)
    if (unconfirmed := ~ledger.standing & ~verdict.accepted_wrong(labels)).any():
        ledger.stage[unconfirmed], ledger.x_adv[unconfirmed] = "", images[unconfirmed]
        verdict = ensemble.detect(ledger.x_adv)
    warnings = _warnings(ledger, blind, unconfirmed)
    for warning in warnings:
        log.warning("audit: %s", warning)
    return AuditResult(
        ledger.x_adv,
        ledger.stage,
        labels,
        ledger.clean,
        verdict,
        ball.eps,
        f"{ball.norm:g}",
        warnings,
    )


def _warnings(ledger: Ledger, blind: Array, unconfirmed: Array) -> tuple[str, ...]:
    found = []
    if blind.any():
        found.append(
            f"zero gradients on {blind.sum()} of {len(blind)} images: ordinary gradient attacks "
            "will overrate this model"
        )
    if gradient_free := np.isin(ledger.stage, ("square", "transfer")).sum():
        found.append(
            f"gradient-free stages (transfer, Square) broke {gradient_free} images that the "
            "gradient stages missed: the gradients may be masked"
        )
    found += [
        f"success was still rising at the last step of the {stage} stage: raise `effort`"
        for stage in sorted(ledger.still_rising)
    ]
    if unconfirmed.any():
        found.append(
            f"{unconfirmed.sum()} successes did not repeat and are not counted: if the model is "
            "random at inference, this audit does not measure it"
        )
    return tuple(found)
