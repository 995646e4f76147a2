"""Process-wide state, set only by processes that the service owns: logs, threads and the heap."""

import logging
import sys
from datetime import UTC, datetime

import orjson
import torch
from threadpoolctl import threadpool_limits

from calibrant.heap import manage_heap
from calibrant.settings import Settings

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "color_message"}
# A prediction takes the GIL several times, and waits this long each time if a fit's thread holds it.
_SWITCH_SECONDS = 0.0005


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **{name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS},
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return orjson.dumps(line, str).decode()


def prepare_process(settings: Settings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for name in ("calibrant", "uvicorn.error"):
        logging.getLogger(name).setLevel(logging.INFO)
    # Serving's products are small, and more threads would only spin. Fits use torch's own.
    threadpool_limits(1, "blas")
    torch.set_num_threads(settings.fit_threads)
    sys.setswitchinterval(_SWITCH_SECONDS)
    manage_heap()
