import errno
import grp
import os
import random
import time

import pandas as pd
import pytest
import torch
from damage import change_bytes
from safetensors.torch import save_file

from riskfold.core import checksums, storage
from riskfold.core.errors import Refusal, refusing_full_disk
from riskfold.store.access import inherit_access, set_access
from riskfold.store.reserved import our_paths


@pytest.mark.parametrize("name", ["table.parquet", "record.json"])
def test_a_change_in_any_byte_is_noticed(tmp_path, name):
    path, rng = tmp_path / name, random.Random(0)
    if name.endswith(".json"):
        storage.write_record(path, "abc", text="0" * 64, threshold=0.25)
    else:
        storage.write_table(path, pd.DataFrame({"post": ["0" * 64, "b"], "probability": [0.5, 1]}), "abc")
    content = path.read_bytes()
    assert storage.is_current(path, "abc")
    for at in range(len(content)):
        path.write_bytes(content[:at] + bytes([content[at] ^ (1 << rng.randrange(8))]) + content[at + 1 :])
        assert storage.is_damaged(path), at
    with pytest.raises(Refusal, match=f"{name} is damaged. Run the workflow again"):
        storage.read_table(path, "abc")


@pytest.fixture
def all_large(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name, value in {"REMEMBERED_BYTES": 0, "SETTLED_SECONDS": 0.02, "BLOCK_BYTES": 4}.items():
        monkeypatch.setattr(checksums, name, value)


def test_a_large_file_is_read_again_only_after_a_write_or_on_request(tmp_path, all_large, monkeypatch):
    (path := tmp_path / "a.safetensors").write_bytes(b"weights")
    expected = checksums.checksums([path], tmp_path)
    time.sleep(0.05)
    assert checksums.first_mismatch(expected, tmp_path, fresh=False) is None
    with monkeypatch.context() as patch:
        # As a failing disk would read it.
        patch.setattr(checksums.hashlib, "file_digest", lambda *_: checksums.hashlib.sha256(b"rot"))
        assert checksums.first_mismatch(expected, tmp_path, fresh=False) is None
        assert checksums.first_mismatch(expected, tmp_path, fresh=True) == path
        assert checksums.first_mismatch(expected, tmp_path, fresh=False) == path
    assert checksums.first_mismatch(expected, tmp_path, fresh=False) is None
    change_bytes(path)
    assert checksums.first_mismatch(expected, tmp_path, fresh=False) == path


def test_a_model_is_known_by_its_weights_and_tokenizer_alone(tmp_path, all_large):
    seen = []
    for name, seed in [
        ("model.safetensors", 0),
        ("README.md", 0),
        ("model.safetensors", 1),
        ("vocab.txt", 0),
    ]:
        (tmp_path / name).write_bytes(random.Random(seed).randbytes(5000))
        seen.append(checksums.model_content(tmp_path))
    assert [seen.index(content) for content in seen] == [0, 0, 2, 3]


def full_disk(path):
    raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))


def test_each_librarys_error_on_a_full_disk_becomes_one_message(tmp_path):
    (full := tmp_path / "full").symlink_to("/dev/full")

    def safetensors_on_a_full_disk():
        try:
            save_file({"a": torch.zeros(9)}, tmp_path / "no folder/a")
        except Exception as error:
            raise type(error)(
                str(error).replace(os.strerror(errno.ENOENT), os.strerror(errno.ENOSPC))
            ) from None

    def checkpoint():
        with full.open("wb") as file:
            torch.save(torch.zeros(10**5), file)

    for write in (checkpoint, safetensors_on_a_full_disk, lambda: full.write_text("a")):
        with pytest.raises(Refusal, match="The disk is full"), refusing_full_disk():
            write()
    with (
        pytest.raises(Refusal, match=r"quota is used up: \S+/a\.json could not"),
        refusing_full_disk(),
        storage.atomic(tmp_path / "a.json") as scratch,
    ):
        full_disk(scratch)
    with pytest.raises(FileNotFoundError), refusing_full_disk():
        (tmp_path / "no folder/a").read_text()


def test_a_folder_that_others_can_read_becomes_private_unless_the_study_shared_it(tmp_path):
    (root := tmp_path / "results").mkdir()
    (root / "plans").mkdir()
    (root / "plans").chmod(0o755)
    (root / "submission.csv").touch()
    root.chmod(0o755)
    (root / "submission.csv").chmod(0o644)

    def modes(group):
        set_access(root / "plans", our_paths(root), group)
        return [path.stat().st_mode & 0o777 for path in (root, root / "submission.csv")]

    assert modes(None) == [0o700, 0o600]
    assert modes(grp.getgrgid(os.getgid()).gr_name) == modes(None) == [0o770, 0o660]
    assert modes(False) == [0o700, 0o600]
    assert modes(True) == [0o770, 0o660]
    (root / "plans").rmdir()
    assert modes(None) == [0o700, 0o600]
    with pytest.raises(Refusal, match="no group 'nobody of that name'"):
        modes("nobody of that name")


@pytest.mark.parametrize(("mode", "expected"), [(0o755, 0o077), (0o750, 0o077), (0o2770, 0o007)])
def test_what_is_written_from_a_folder_is_private_unless_that_was_shared(tmp_path, mode, expected):
    tmp_path.chmod(mode)
    before = os.umask(0o022)
    inherit_access(tmp_path)
    assert os.umask(before) == expected


def test_the_users_own_files_beside_the_results_keep_their_permissions(tmp_path):
    (tmp_path / "data").mkdir()
    theirs, ours = (
        [tmp_path, tmp_path / "tool", tmp_path / "data/posts.csv"],
        tmp_path / f"data/{'a' * 24}.parquet",
    )
    for path in [*theirs, ours]:
        path.touch()
        path.chmod(0o755)
    set_access(tmp_path / "plans", our_paths(tmp_path), None)
    assert [path.stat().st_mode & 0o777 for path in [*theirs, ours]] == [0o755, 0o755, 0o755, 0o600]
