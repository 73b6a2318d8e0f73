"""Sensor checks: which values may be used (checks.py, maintenance.py), and which probes need a visit (alerts.py)."""
