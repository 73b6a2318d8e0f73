"""`outfall demo`, and its simulated plant."""
