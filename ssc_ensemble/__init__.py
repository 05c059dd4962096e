"""Defend image classifiers against adversarial examples, and measure what the defense is worth."""

from . import attacks, metrics, models, training
from .adaptive import AuditResult, Stage, audit, audit_curve, square_attack, transfer_attack
from .data import (
    Dataset,
    load_audit_images,
    load_dataset,
    load_mnist_or_sample,
    read_class_names,
    read_image,
)
from .defenses import (
    SSC,
    ContrastSignificantFeatures,
    Ensemble,
    ScoreDetector,
    random_masks,
    significant_weights,
    split_and_shuffle,
)
from .metrics import Rate, Verdict, linear_cka
from .models.preprocessing import with_preprocessing
from .report import plots
from .training import calibrate, harden, protect

__all__ = [
    "SSC",
    "AuditResult",
    "ContrastSignificantFeatures",
    "Dataset",
    "Ensemble",
    "Rate",
    "ScoreDetector",
    "Stage",
    "Verdict",
    "attacks",
    "audit",
    "audit_curve",
    "calibrate",
    "harden",
    "linear_cka",
    "load_audit_images",
    "load_dataset",
    "load_mnist_or_sample",
    "metrics",
    "models",
    "plots",
    "protect",
    "random_masks",
    "read_class_names",
    "read_image",
    "significant_weights",
    "split_and_shuffle",
    "square_attack",
    "training",
    "transfer_attack",
    "with_preprocessing",
]
