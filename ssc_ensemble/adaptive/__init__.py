"""The audit: attacks that know the defense."""

from .auditing import audit, audit_curve
from .result import AuditResult, Stage
from .square import square_attack
from .transfer import transfer_attack

__all__ = ["AuditResult", "Stage", "audit", "audit_curve", "square_attack", "transfer_attack"]
