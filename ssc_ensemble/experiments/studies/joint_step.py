"""The ensemble paper's perfect-knowledge attacker: Figures 14 and 15, Tables VIII and IX."""

import numpy as np

from ..jobs import Arrays
from ..lab import Lab
from ..measures import Picture, Study, successes, under_attack
from ..train_jobs import unpack


def study(lab: Lab) -> Study:
    for name in ("shuffle4", "shuffle9", "contrast"):
        defense = lab.defense(name)
        jobs = [lab.test, lab.judge(defense)]
        for eta in lab.settings.joint_etas:
            attack = lab.attack("joint-fgsm", eta)
            labels = {"study": "joint", "defense": name, "attacker": "joint-step"}
            yield under_attack(lab, defense, attack, defense, **labels)
            crafted = lab.craft(defense, attack)
            jobs += [crafted, lab.judge(defense, crafted)]
        yield Picture(f"least-{name}", _least_perturbed, tuple(jobs))


def _least_perturbed(test: Arrays, clean: Arrays, *results: Arrays) -> Arrays:
    """For each eta, the successful image that moved least; with none, the norm is infinite."""
    originals, examples, norms = [], [], []
    for crafted, attacked in zip(results[::2], results[1::2], strict=True):
        distances = np.where(successes(clean, attacked), crafted["l2"], np.inf)
        least = int(distances.argmin())
        originals.append(unpack(test, least + 1)[0][least])
        examples.append(crafted["x_adv"][least])
        norms.append(distances[least])
    return {"clean": np.stack(originals), "attacked": np.stack(examples), "l2": np.array(norms)}
