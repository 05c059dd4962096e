"""Defend image classifiers against adversarial examples, and measure what the defense is worth."""

from . import attacks, metrics, models, training
from .adaptive import AuditResult, audit, transfer_attack
from .data import Dataset, load_dataset, load_mnist_or_sample, read_image
from .defenses import (
    SSC,
    ContrastSignificantFeatures,
    Ensemble,
    random_masks,
    significant_weights,
    split_and_shuffle,
)
from .metrics import Rate, Verdict, linear_cka
from .training import harden, protect
