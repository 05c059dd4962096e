"""The papers' defenses, as parts of Keras models."""

from .contrast import ContrastSignificantFeatures, random_masks
from .ensemble import Ensemble
from .score_detector import ScoreDetector
from .selective import SSC
from .shuffle import split_and_shuffle
from .significance import significant_weights

__all__ = [
    "SSC",
    "ContrastSignificantFeatures",
    "Ensemble",
    "ScoreDetector",
    "random_masks",
    "significant_weights",
    "split_and_shuffle",
]
