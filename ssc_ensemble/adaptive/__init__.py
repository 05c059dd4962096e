"""The audit: attacks that know the defense."""

from .result import AuditResult
from .square import square_attack
from .stages import audit
from .transfer import transfer_attack

__all__ = ["AuditResult", "audit", "square_attack", "transfer_attack"]
