"""labs.db: every lab result as it was entered, corrections included."""

from outfall.device.database import Database
from outfall.device.folder import StateFolder
from outfall.readings import LabResult

MOST_RESULTS = 200_000
_MOST_UNSTORED = 10_000
_SCHEMA = """
CREATE TABLE results (number INTEGER PRIMARY KEY, tag TEXT, sampled INTEGER, value REAL, known INTEGER);
CREATE INDEX by_sample ON results (tag, sampled);
"""


class LabBook:
    """Results are numbered as they come, so that the journal can say how many the engine has seen."""

    def __init__(self, folder: StateFolder, seen: int) -> None:
        self.database = Database(folder, "labs.db", _SCHEMA, durable=True)
        self.last = max(self.database.scalar("SELECT max(number) FROM results") or 0, seen)
        self.unseen = self.results(after=seen)  # by the engine
        self._unstored: list[tuple[int, str, int, float, int]] = []

    def values_of(self, tag: str, sampled: int) -> list[float]:
        """What has been entered for a sample, oldest first."""
        query = "SELECT value FROM results WHERE tag = ? AND sampled = ? ORDER BY number"
        stored = [value for (value,) in self.database.read(query, tag, sampled)]
        return stored + [row[3] for row in self._unstored if row[1] == tag and row[2] == sampled]

    def newest_sample(self, tag: str) -> int:
        return int(self.database.scalar("SELECT max(sampled) FROM results WHERE tag = ?", tag) or 0)

    def add(self, result: LabResult) -> None:
        self.last += 1
        self.unseen.append(result)
        self._unstored.append((self.last, result.tag, result.sampled, result.value, result.known))
        del self.unseen[:-MOST_RESULTS], self._unstored[:-_MOST_UNSTORED]

    def commit(self) -> bool:
        """Whether everything is on disk."""
        if self._unstored and self.database.write(
            ("REPLACE INTO results VALUES (?, ?, ?, ?, ?)", self._unstored),
            ("DELETE FROM results WHERE number <= ?", [(self.last - MOST_RESULTS,)]),
        ):
            self._unstored.clear()
        return not self._unstored

    def take_unseen(self) -> list[LabResult]:
        unseen, self.unseen = self.unseen, []
        return unseen

    def results(self, after: int = 0, through: int = 2**62) -> list[LabResult]:
        query = "SELECT tag, sampled, value, known FROM results WHERE number > ? AND number <= ? ORDER BY number"
        return [LabResult(*row) for row in self.database.read(query, after, through)]
