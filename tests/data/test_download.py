import hashlib
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import pytest

from riskfold.core.errors import Refusal
from riskfold.core.sources import Download
from riskfold.data.download import download, download_path

CONTENT = b"post\ninvented\n"
CHECKSUM = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def address(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "posts.csv").write_bytes(CONTENT)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_file_with_the_right_checksum_is_kept(address):
    source = Download(url=f"{address}/posts.csv", sha256=CHECKSUM)
    download(source)
    assert download_path(source).read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("name", "checksum", "message"), [("posts.csv", "0" * 64, "has sha256"), ("gone.csv", CHECKSUM, "404")]
)
def test_a_failed_download_leaves_nothing_and_names_the_way_out(address, name, checksum, message):
    source = Download(url=f"{address}/{name}", sha256=checksum)
    with pytest.raises(Refusal, match=f"{message}.*--config labelled=FILE"):
        download(source)
    assert not list(download_path(source).parent.iterdir())
