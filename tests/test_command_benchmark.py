"""The benchmark of commands, on invented posts. A ratio needs the same work on both sides."""

import json

import preloaded
from planted import planted_posts

from benchmarks.commands import posts
from benchmarks.commands.__main__ import main


def test_the_study_and_its_peer_reach_the_same_score(tmp_path, monkeypatch):
    planted = planted_posts(90).rename(columns={"anon_user_id": "user", "risk": "label"})
    # So that neither side is perfect.
    planted.loc[::4, "label"] = "Low"
    monkeypatch.setattr(posts, "cssrs", lambda data: planted[["post", "user", "label"]])
    for name, value in preloaded.environment().items():
        monkeypatch.setenv(name, value)
    main(
        ["--data", str(tmp_path), "--work", "study", "--sizes", "small", "--out", str(tmp_path / "out.json")]
    )
    [row] = [row for row in json.loads((tmp_path / "out.json").read_text()) if row["peer"]]
    ours, theirs = map(float, row["note"].split()[2::2])
    assert 0.4 < ours == theirs < 0.9
