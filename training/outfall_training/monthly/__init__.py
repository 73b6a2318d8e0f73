"""The month's report, from what a device really said."""
