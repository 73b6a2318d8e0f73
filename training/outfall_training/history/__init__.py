"""Reading what historians, loggers and lab systems export."""

from outfall_training.history.reading import read_history
from outfall_training.history.series import Episode, History, Series

__all__ = ["Episode", "History", "Series", "read_history"]
