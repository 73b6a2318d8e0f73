"""Tables as people save them: files to sheets of text, text to numbers, and columns back to a safe CSV."""

from outfall_training.tables.files import read_sheets
from outfall_training.tables.header import Heading, fold
from outfall_training.tables.numbers import Numbers, read_numbers
from outfall_training.tables.sheet import Sheet, counted, listed
from outfall_training.tables.writing import write_csv

__all__ = ["Heading", "Numbers", "Sheet", "counted", "fold", "listed", "read_numbers", "read_sheets", "write_csv"]
