"""Progress as log lines, which read well in a job's log file too."""

import logging
import time
from datetime import datetime, timedelta

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 20


class Progress:
    """A count of finished work, logged now and then with the time that is left."""

    def __init__(self, unit: str, total: int, done: int = 0) -> None:
        self._unit, self._total, self._first = unit, total, done
        self._started = time.monotonic()
        self._logged = -float("inf")

    def update(self, done: int, note: str = "") -> None:
        now = time.monotonic()
        if done < self._total and now - self._logged < SECONDS_BETWEEN_LINES:
            return
        self._logged = now
        left = timedelta(seconds=round((now - self._started) / (done - self._first) * (self._total - done)))
        finish = f"{datetime.now() + left:%a %H:%M}"
        log.info("%s %d/%d%s, %s left, finish about %s", self._unit, done, self._total, note, left, finish)


def start_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("riskfold").setLevel(logging.INFO)
    # On import, bitsandbytes looks for an optional CPU kernel that the backbone never uses.
    for name in ("bitsandbytes.backends.cpu", "kernels"):
        logging.getLogger(name).setLevel(logging.ERROR)
