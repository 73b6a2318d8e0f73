"""Tables as people save them: files to sheets of text, text to numbers, and columns back to a safe CSV."""

from outfall_training.tables.files import CsvColumn, read_sheets, write_csv
from outfall_training.tables.header import Heading, fold
from outfall_training.tables.sheet import Numbers, Sheet, counted, listed, read_numbers

__all__ = [
    "CsvColumn",
    "Heading",
    "Numbers",
    "Sheet",
    "counted",
    "fold",
    "listed",
    "read_numbers",
    "read_sheets",
    "write_csv",
]
