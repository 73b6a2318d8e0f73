"""Permits: a warning when a breach is likely, an alarm when it is expected or measured."""

from outfall.engine.limits.watch import LimitWatch

__all__ = ["LimitWatch"]
