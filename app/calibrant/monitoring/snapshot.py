"""What one worker has counted, and how workers share it.

prometheus-client's own multiprocess mode takes a lock for each update and never drops a dead worker's gauges.
Here each worker counts in plain memory and publishes its totals as one file.
"""

import logging
import time
import uuid
from pathlib import Path

from pydantic import BaseModel

from calibrant_store import Key

logger = logging.getLogger(__name__)

# Workers publish each second, so one that has been silent for this long is dead or stuck.
_SILENT_SECONDS = 10.0


class Tally(BaseModel):
    """A histogram's count in each bucket and its sum; then the mean of its newest values, and when they came."""

    counts: list[int]
    total: float
    latest_mean: float | None
    latest_time: float


class Reading(BaseModel):
    """Recent predictions of the calibration with this digest. `rows` is their time-discounted count."""

    key: Key
    digest: str
    rows: float
    unfamiliar_rows: float
    drift: float | None = None
    noise_floor: float | None = None
    spread_ratio: float | None = None


class Snapshot(BaseModel):
    """Totals since a worker started, and its state at `time`, on the machine's monotonic clock."""

    time: float
    statuses: dict[str, dict[int, int]]
    requests: dict[str, Tally]
    fits: dict[str, Tally]
    batches: Tally
    cache_hits: int
    cache_misses: int
    cpu_seconds: float
    cache_bytes: int
    store_up: bool
    readings: list[Reading]

    @property
    def live(self) -> bool:
        return time.monotonic() - self.time < _SILENT_SECONDS


class Exchange:
    """The newest snapshot of every worker that has used `folder`, or of this worker alone if there is no folder."""

    def __init__(self, folder: Path | None) -> None:
        # Not named by process id: a replacement that drew a dead worker's id would overwrite its totals.
        self._file = folder / f"{uuid.uuid4().hex}.json" if folder else None
        self._own: list[Snapshot] = []
        self._failing = False

    def publish(self, snapshot: Snapshot) -> None:
        if self._file is None:
            self._own = [snapshot]
            return
        draft = self._file.with_suffix(".draft")
        try:
            draft.write_text(snapshot.model_dump_json(), encoding="utf-8")
            draft.replace(self._file)
        except OSError as error:
            if not self._failing:
                logger.warning("this worker's metrics will stand still until it can write them: %s", error)
            self._failing = True
        else:
            self._failing = False

    def gather(self) -> list[Snapshot]:
        """Files only grow and outlive their workers, so sums over them never fall, whichever worker is asked."""
        if self._file is None:
            return self._own
        return [Snapshot.model_validate_json(file.read_bytes()) for file in self._file.parent.glob("*.json")]
