"""From readings to predictions, scores and alerts, with no clock, file or socket. Start at plant.py."""
