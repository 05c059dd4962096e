"""The reproduction: profiles, cached jobs and one module per study."""

from .reproduce import run_studies
from .settings import Settings, settings_for
from .user_defenses import UserDefense

__all__ = ["Settings", "UserDefense", "run_studies", "settings_for"]
