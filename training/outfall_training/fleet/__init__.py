"""Closing the loop from a workstation, for one site or a folder of them: pulling, retraining and flashing."""
