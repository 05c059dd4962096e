"""The audit: attacks that know the defense."""

from .result import AuditResult
from .stages import audit
from .transfer import transfer_attack

__all__ = ["AuditResult", "audit", "transfer_attack"]
