import hashlib
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import pytest

from riskfold.core.errors import Refusal
from riskfold.core.sources import Download
from riskfold.data.corpus.labelled import locate_files
from riskfold.data.files.download import download, download_path
from riskfold.data.settings import Data, LabelledFile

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


def test_a_labelled_file_is_fetched_only_if_it_is_missing_and_no_folder_is_given(address):
    source = Download(url=f"{address}/posts.csv", sha256=CHECKSUM)

    def locate(file, folder=None, may_download=False):
        files = locate_files(
            [LabelledFile(file=file, download=source)], folder, Data(), may_download=may_download
        )
        return files and files[0].file

    assert locate("posts.csv") == "posts.csv"
    assert locate("data/other.csv", "copies", may_download=True) == "copies/other.csv"
    assert locate("data/other.csv") is None
    assert locate("data/other.csv", may_download=True) == f"data/{CHECKSUM[:16]}.csv"
    assert download_path(source).read_bytes() == CONTENT
