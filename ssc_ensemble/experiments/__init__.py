"""The reproduction: profiles, cached jobs and one module per study."""

from .reproduce import run_studies
from .settings import Settings, settings_for

__all__ = ["Settings", "run_studies", "settings_for"]
