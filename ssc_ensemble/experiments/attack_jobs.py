"""The jobs that attack trained networks and record what the defenses say."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import keras
import numpy as np

from .. import attacks
from ..adaptive import audit, square_attack, transfer_attack
from ..common.checks import Array
from ..defenses import Ensemble
from ..metrics import linear_cka, perturbation_norms
from ..models import layer_activations
from .jobs import Arrays, uses
from .train_jobs import unpack

Members = tuple[keras.Model, ...]
_GREY_LEVEL = 1 / 255
_JUDGING = ("defenses/ensemble", "models/interface")


@dataclass(frozen=True)
class Attack:
    """An attack by its name in results.csv. "-full" means a step of 2.5 * eps / steps."""

    name: str
    eps: float | None = None
    steps: int = 1
    search_steps: int = 1

    def run(self, members: Members, x: Array, y: Array, seed: int) -> Array:
        model, eps, steps = members[0], self.eps or 0.0, self.steps
        step_size = None if self.name.endswith("-full") else _GREY_LEVEL
        match self.name.removesuffix("-full"):
            case "fgsm":
                return attacks.fgsm(model, x, y, eps)
            case "bim":
                return attacks.bim(model, x, y, eps, steps, step_size)
            case "pgd":
                return attacks.pgd(model, x, y, eps, steps, step_size, seed)
            case "cw":
                return attacks.carlini_wagner(
                    model, x, y, steps=steps, search_steps=self.search_steps
                )
            case "jsma":
                classes = model.output_shape[-1]
                target = (y + np.random.default_rng(seed).integers(1, classes, len(y))) % classes
                return attacks.jsma(model, x, target=target)
            case "deepfool":
                return attacks.deepfool(model, x, y, steps)
            case "joint-fgsm":
                return attacks.joint_fgsm(join(members), x, y, eps)
            case "joint-pgd":
                return transfer_attack(join(members), x, y, eps)
            case "square":
                return square_attack(join(members), x, y, eps, steps, seed=seed)
        raise ValueError(f"unknown attack {self.name!r}")


@lru_cache(maxsize=4)
def join(members: Members) -> Ensemble:
    if isinstance(members[0], Ensemble):
        return members[0]
    return Ensemble(members[0], members[1:], min_margin=0)


@uses("attacks", "adaptive", *_JUDGING)
def craft(source: Members, attack: Attack, data: Arrays, count: int, seed: int) -> Arrays:
    x, y = unpack(data, count)
    x_adv = attack.run(source, x, y, seed)
    return {"x_adv": x_adv, "y": y, **perturbation_norms(x, x_adv)}


@uses(*_JUDGING)
def judge(defense: Members, images: Arrays) -> Arrays:
    """The verdict on clean or crafted images, with their labels and any norms."""
    x = images["x_adv"] if "x_adv" in images else unpack(images)[0]
    rest = {name: values for name, values in images.items() if name not in ("x", "x_adv")}
    return rest | join(defense).detect(x)._asdict()


@uses("attacks", "adaptive", "defenses/selective", *_JUDGING)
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
    """Audit at each eps. Rows of `stage` follow `budgets`; the rest describes the largest one.

    An image that stands at one eps is not attacked again at a smaller one.
    """
    x, y = unpack(data, count)
    substitutes = [join(stand_in)] if stand_in else []
    stage, fallen, results = np.full((len(budgets), len(x)), "", "U9"), np.arange(len(x)), []
    for row in np.argsort(budgets)[::-1]:
        if len(fallen):
            result = audit(
                join(defense),
                x[fallen],
                y[fallen],
                budgets[row],
                norm=norm,
                substitutes=substitutes,
                effort=effort,
                seed=seed,
            )
            stage[row, fallen] = result.stage
            fallen = fallen[result.success]
            results.append(result)
    return {
        "stage": stage,
        "right": results[0].clean.accepted_right(y),
        "warnings": np.array([len(result.warnings) for result in results]),
        "x_adv": results[0].x_adv,
        "label": results[0].verdict.label,
        "y": y,
    }


@uses("metrics/cka", "models/inspection")
def compare_layers(first: keras.Model, second: keras.Model, data: Arrays, count: int) -> Arrays:
    x = unpack(data, count)[0]
    pairs = zip(layer_activations(first, x), layer_activations(second, x), strict=True)
    return {"cka": np.array([linear_cka(a, b) for a, b in pairs]), "count": np.array(len(x))}


@uses("attacks")
def gradient_maps(networks: Members, data: Arrays, count: int) -> Arrays:
    x, y = unpack(data, count)
    return {"maps": np.stack([attacks.loss_gradient(network, x, y) for network in networks])}
