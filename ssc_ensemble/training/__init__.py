"""Making detectors and ensembles."""

from .baselines import fit_adversarial_detector, fit_gradient_alignment
from .calibration import calibrate
from .fitting import Schedule, fit
from .hardening import harden
from .protection import protect

__all__ = [
    "Schedule",
    "calibrate",
    "fit",
    "fit_adversarial_detector",
    "fit_gradient_alignment",
    "harden",
    "protect",
]
