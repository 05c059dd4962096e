"""The job that stands for a user's own defense."""

import keras

# The cache's key covers what this module imports, and the stored file's format is Ensemble's.
from ..defenses import Ensemble  # noqa: F401


def stored_defense(sha256: str) -> keras.Model:
    """Stands for an Ensemble that the caller has put in the cache."""
    raise FileNotFoundError(f"the defense {sha256} has gone from the cache; run again")
