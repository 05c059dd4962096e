"""The jobs that attack trained networks and record what the defenses say."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache

import keras
import numpy as np

from .. import attacks
from ..adaptive import audit_curve, square_attack, transfer_attack
from ..attacks.joint_step import joint_direction
from ..common.checks import Array
from ..defenses import Ensemble
from ..metrics import perturbation_norms
from .jobs import Arrays
from .train_jobs import unpack

Members = tuple[keras.Model, ...]
_GREY_LEVEL = 1 / 255


class Method(Enum):
    """An attack, by its name in results.csv. The full ones take steps of 2.5 * eps / steps."""

    FGSM = "fgsm"
    BIM = "bim"
    PGD = "pgd"
    BIM_FULL = "bim-full"
    PGD_FULL = "pgd-full"
    CW = "cw"
    JSMA = "jsma"
    DEEPFOOL = "deepfool"
    JOINT_PGD = "joint-pgd"
    SQUARE = "square"


@dataclass(frozen=True)
class Attack:
    method: Method
    eps: float | None = None
    steps: int = 1
    search_steps: int = 1
    confidence: float = 0.2  # CW's kappa

    def run(self, members: Members, x: Array, y: Array, seed: int) -> Array:
        model, eps, steps = members[0], self.eps or 0.0, self.steps
        step_size = _GREY_LEVEL if self.method in (Method.BIM, Method.PGD) else None
        match self.method:
            case Method.FGSM:
                return attacks.fgsm(model, x, y, eps)
            case Method.BIM | Method.BIM_FULL:
                return attacks.bim(model, x, y, eps, steps, step_size)
            case Method.PGD | Method.PGD_FULL:
                return attacks.pgd(model, x, y, eps, steps, step_size, seed)
            case Method.CW:
                return attacks.carlini_wagner(
                    model,
                    x,
                    y,
                    confidence=self.confidence,
                    steps=steps,
                    search_steps=self.search_steps,
                )
            case Method.JSMA:
                classes = model.output_shape[-1]
                target = (y + np.random.default_rng(seed).integers(1, classes, len(y))) % classes
                return attacks.jsma(model, x, target=target, paper_rule=True)
            case Method.DEEPFOOL:
                return attacks.deepfool(model, x, y, steps)
            case Method.JOINT_PGD:
                return transfer_attack(join(members), x, y, eps)
            case Method.SQUARE:
                return square_attack(join(members), x, y, eps, steps, seed=seed)


@lru_cache(maxsize=4)
def join(members: Members) -> Ensemble:
    if isinstance(members[0], Ensemble):
        return members[0]
    return Ensemble(members[0], members[1:], min_margin=0)


def craft(source: Members, attack: Attack, data: Arrays, count: int, seed: int) -> Arrays:
    x, y = unpack(data, count)
    x_adv = attack.run(source, x, y, seed)
    return {"x_adv": x_adv, "y": y, **perturbation_norms(x, x_adv)}


def judge(defense: Members, images: Arrays) -> Arrays:
    """The verdict on clean or crafted images, with their labels and any norms."""
    x = images["x_adv"] if "x_adv" in images else unpack(images)[0]
    rest = {name: values for name, values in images.items() if name not in ("x", "x_adv")}
    return rest | join(defense).detect(x)._asdict()


def joint_steps(defense: Members, data: Arrays, count: int, etas: Sequence[float]) -> Arrays:
    """The paper's joint step at each eta: clipped to the pixel range, and as its equation has it.

    `l2` and `l2_unclipped` have a row for each eta, and are infinite where the attack failed.
    """
    x, y = unpack(data, count)
    ensemble = Ensemble(defense[0], defense[1:], bounds=(-max(etas), 1 + max(etas)))
    right = ensemble.detect(x).accepted_right(y)
    direction = joint_direction(ensemble, x, y)

    def distances(x_adv: Array) -> Array:
        succeeded = right & ensemble.detect(x_adv).accepted_wrong(y)
        return np.where(succeeded, perturbation_norms(x, x_adv)["l2"], np.inf)

    unclipped = np.stack([x + eta * direction for eta in etas]).clip(*ensemble.bounds)
    clipped = unclipped.clip(0, 1)
    l2 = np.stack([distances(x_adv) for x_adv in clipped])
    least = l2.argmin(axis=1)
    return {
        "right": right,
        "l2": l2,
        "l2_unclipped": np.stack([distances(x_adv) for x_adv in unclipped]),
        "least_clean": x[least],
        "least_attacked": clipped[np.arange(len(etas)), least],
    }


def run_audit(
    defense: Members,
    stand_in: Members,
    data: Arrays,
    count: int,
    budgets: Sequence[float],
    effort: float,
    seed: int,
    norm: str = "inf",
) -> Arrays:
    """Audit at each eps. A result's rows follow `budgets`; its images are the largest one's."""
    x, y = unpack(data, count)
    results = audit_curve(
        join(defense),
        x,
        y,
        budgets,
        norm=norm,
        substitutes=[join(stand_in)] if stand_in else [],
        effort=effort,
        seed=seed,
        forced_flags=False,
        check_setup=False,
    )
    largest = results[np.argmax(budgets)]
    return {
        "stage": np.stack([result.stage for result in results]),
        "error_share": np.stack([result.error_share for result in results]),
        "right": largest.clean.accepted_right(y),
        "warnings": np.array([text for result in results for text in result.warnings], str),
        "warning_eps": np.array([result.eps for result in results for _ in result.warnings]),
        "x_adv": largest.x_adv,
        "label": largest.verdict.label,
        "y": y,
    }
