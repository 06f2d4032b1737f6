"""Downloading a public file once, and checking its checksum."""

import hashlib
import os
import shutil
import urllib.request
from pathlib import Path

from riskfold.core.errors import Refusal
from riskfold.core.sources import Download
from riskfold.core.storage import atomic
from riskfold.data.files import packed

TIMEOUT_SECONDS = 60
# For messages, unless the download is another one than the study's.
KEY, WAY_OUT = "data.download", "add: --config labelled=FILE"


def download_path(source: Download) -> Path:
    """Return where a download is kept: outside the results folder, as it may hold user names."""
    name = Path(file_name(source))
    # A compressed file's format is in the suffix before.
    inner = Path(name.stem).suffix if name.suffix.lower() in packed.SUFFIXES else ""
    return Path("data") / (source.sha256[:16] + inner + name.suffix)


def file_name(source: Download) -> str:
    return Path(source.url.partition("?")[0]).name


def fetch(source: Download, key: str = KEY, way_out: str = WAY_OUT, *, may_download: bool) -> Path | None:
    """Return the path of the downloaded file, or None if it is not there and may not be fetched now."""
    if not (path := download_path(source)).exists():
        if not may_download:
            return None
        download(source, key, way_out)
    return path


def download(source: Download, key: str = KEY, way_out: str = WAY_OUT) -> None:
    advice = f"To use a copy that you have, {way_out}"
    path = download_path(source)
    # Such as a link to a disk that is not mounted.
    if os.path.lexists(path) or (os.path.lexists(path.parent) and not path.parent.is_dir()):
        raise Refusal(f"{key}: a file or a broken link is in the way of {path}. Move it. {advice}")
    with atomic(path) as scratch:
        try:
            with (
                urllib.request.urlopen(source.url, timeout=TIMEOUT_SECONDS) as reply,
                scratch.open("wb") as file,
            ):
                shutil.copyfileobj(reply, file)
        except OSError as error:
            raise Refusal(f"{key}: cannot fetch {source.url}: {error}. {advice}") from None
        if (found := hashlib.sha256(scratch.read_bytes()).hexdigest()) != source.sha256:
            raise Refusal(f"{key}: {source.url} has sha256 {found}, not {source.sha256}. {advice}")
