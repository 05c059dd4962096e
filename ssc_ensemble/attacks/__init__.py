"""Attacks on any Keras image classifier. Each returns a float32 array shaped like `x`.

`y` always means true labels (the model's own predictions if left out), and `target=` always
means target classes. `bounds` is the range of the model's input, and `eps` is in the same units:
0.3 of that range by default. Each logs a warning if an image's gradient is zero.
"""

from .carlini_wagner_l2 import carlini_wagner
from .deep_fool import deepfool
from .gradient_steps import bim, fgsm, loss_gradient, pgd
from .joint_step import joint_fgsm
from .saliency_map import jsma

__all__ = [
    "bim",
    "carlini_wagner",
    "deepfool",
    "fgsm",
    "joint_fgsm",
    "jsma",
    "loss_gradient",
    "pgd",
]
