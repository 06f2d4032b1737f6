"""Public data, fetched once and checked."""

import hashlib
import shutil
import urllib.request
from pathlib import Path

from riskfold.core.errors import Refusal
from riskfold.core.storage import atomic
from riskfold.core.study import Download

TIMEOUT_SECONDS = 60
USE_OWN_COPY = "To use a copy that you have, add: --config labelled=FILE"


def download_path(source: Download) -> Path:
    """Outside the results folder, because originals can carry user names."""
    return Path("data") / (source.sha256[:16] + Path(source.url.partition("?")[0]).suffix)


def download(source: Download) -> None:
    with atomic(download_path(source)) as scratch:
        try:
            with (
                urllib.request.urlopen(source.url, timeout=TIMEOUT_SECONDS) as reply,
                scratch.open("wb") as file,
            ):
                shutil.copyfileobj(reply, file)
        except OSError as error:
            raise Refusal(f"data.download: cannot fetch {source.url}: {error}. {USE_OWN_COPY}") from None
        if (found := hashlib.sha256(scratch.read_bytes()).hexdigest()) != source.sha256:
            raise Refusal(
                f"data.download: {source.url} has sha256 {found}, not {source.sha256}. {USE_OWN_COPY}"
            )
