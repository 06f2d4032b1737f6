"""`riskfold predict` in batches: the same output however it is cut up or stopped."""

import tracemalloc

import pandas as pd
import pytest
from planted import planted_posts

from riskfold.api import files
from riskfold.api.files import Options, predict_file
from riskfold.core.errors import Refusal
from riskfold.data.files import large_files, packed
from riskfold.predict import final_system, new_posts
from riskfold.predict.answering import FinalScorer

pytestmark = pytest.mark.xdist_group("exported")


def stop_after(monkeypatch, batches):
    """Returns the list of the batches that get scored."""
    scored, score = [], FinalScorer.score

    def counting(self, texts, *arguments):
        if len(scored) == batches:
            raise KeyboardInterrupt
        scored.append(texts)
        return score(self, texts, *arguments)

    monkeypatch.setattr(FinalScorer, "score", counting)
    return scored


@pytest.mark.parametrize(("suffix", "rate_match"), [("csv", False), ("jsonl", True), ("parquet", False)])
def test_a_run_that_is_stopped_goes_on_to_the_same_output(
    exported, bundle, tmp_path, monkeypatch, suffix, rate_match
):
    posts, whole, out = exported / "test.csv", tmp_path / f"whole.{suffix}", tmp_path / f"out.{suffix}"
    expected = predict_file(bundle, posts, whole, Options(rate_match))
    monkeypatch.setattr(final_system, "BATCH_POSTS", 15)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_after(patch, 2)
        predict_file(bundle, posts, out, Options(rate_match))
    parts = tmp_path / f"out.{suffix}.parts"
    assert not out.exists()
    if not rate_match:
        assert list(pd.read_parquet(parts)["row_id"]) == list(pd.read_csv(posts)["row_id"][:30])
    damaged = min(parts.iterdir())
    damaged.write_bytes(damaged.read_bytes().replace(b"T00003", b"T00004", 1) + b" ")

    scored = stop_after(monkeypatch, None)
    notes = predict_file(bundle, posts, out, Options(rate_match))
    assert [min(texts) for texts in scored] == ["T00000", "T00030"]
    assert notes[:-1] == [*expected[:-1], "15 post(s) were answered by an earlier run."]
    read = {
        "csv": pd.read_csv,
        "jsonl": lambda path: pd.read_json(path, lines=True),
        "parquet": pd.read_parquet,
    }
    pd.testing.assert_frame_equal(read[suffix](out), read[suffix](whole), rtol=0, atol=1e-12)
    assert not parts.exists()


def test_saved_answers_to_other_posts_or_of_another_system_are_not_used(
    exported, bundle, tmp_path, monkeypatch
):
    monkeypatch.setattr(final_system, "BATCH_POSTS", 15)
    posts, out = pd.read_csv(exported / "test.csv"), tmp_path / "out.csv"
    for folder, first_post in [(bundle, "a"), (bundle, "b"), (exported / "results", "b")]:
        posts.assign(post=[first_post, *posts["post"][1:]]).to_csv(tmp_path / "posts.csv")
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            scored = stop_after(patch, 1)
            predict_file(folder, tmp_path / "posts.csv", out, Options())
        assert min(scored[0]) == "T00000"


def test_a_bad_last_row_is_refused_before_any_work(bundle, tmp_path, monkeypatch):
    monkeypatch.setattr(large_files, "LARGE_BYTES", 10)
    monkeypatch.setattr(large_files, "SHEET_ROWS", 2)
    monkeypatch.setattr(FinalScorer, "score", None)
    (tmp_path / "posts.csv").write_text("row_id,post\n1,a\n2,b\n3,c\n4,\n")
    with pytest.raises(Refusal, match="row 5"):
        predict_file(bundle, tmp_path / "posts.csv", tmp_path / "out.csv", Options())


def test_it_warns_of_posts_that_are_unlike_the_labelled_ones(bundle, tmp_path):
    def warnings(texts):
        pd.DataFrame({"post": texts}).to_csv(tmp_path / "posts.csv", index=False)
        notes = predict_file(bundle, tmp_path / "posts.csv", tmp_path / "out.csv", Options())
        return [note for note in notes if "may not hold" in note]

    alike = planted_posts(300, seed=9)
    assert warnings(alike["post"]) == []
    assert any("the median post has" in note for note in warnings((alike["post"] + " ") * 5))
    warning = warnings(alike.query("risk == 'High'")["post"])[0]
    assert warning.startswith("Warning: on risk, 100% of the posts get ")
    assert warnings(["harbour " * 50] * 19) == []


def test_memory_does_not_grow_with_the_file(bundle, tmp_path, monkeypatch):
    monkeypatch.setattr(large_files, "LARGE_BYTES", 10)
    monkeypatch.setattr(large_files, "SHEET_ROWS", 20)
    monkeypatch.setattr(packed, "STEP", 2**16)
    monkeypatch.setattr(new_posts, "KEPT_CHARACTERS", 1_000_000)

    def peak(count):
        # Long, and yet quick to score.
        (tmp_path / "posts.csv").write_text("post\n" + f"so{' ' * 30_000}harbour\n" * count)
        tracemalloc.start()
        predict_file(bundle, tmp_path / "posts.csv", tmp_path / "out.csv", Options())
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(1)  # the first call also imports
    fewer, more = peak(100), peak(200)
    assert more - fewer < 100 * 30_000 / 4
    assert list(pd.read_csv(tmp_path / "out.csv")["row_id"]) == list(range(1, 201))


def test_a_second_run_with_the_same_output_is_refused(exported, bundle, tmp_path, monkeypatch):
    posts, out, score = exported / "test.csv", tmp_path / "out.csv", FinalScorer.score
    monkeypatch.setattr(final_system, "BATCH_POSTS", 15)

    def start_another(self, texts, *arguments):
        if "T00015" in texts:
            with pytest.raises(Refusal, match="another `riskfold predict` is writing"):
                predict_file(bundle, exported / "unlabelled.csv", out, Options(overwrite=True))
        return score(self, texts, *arguments)

    monkeypatch.setattr(FinalScorer, "score", start_another)
    predict_file(bundle, posts, out, Options())
    assert list(pd.read_csv(out)["row_id"]) == list(pd.read_csv(posts)["row_id"])


def test_a_second_run_is_refused_while_the_first_still_loads(exported, bundle, tmp_path, monkeypatch):
    out, load = tmp_path / "out.csv", files.load_final_system

    def start_another(*arguments):
        monkeypatch.setattr(files, "load_final_system", load)
        with pytest.raises(Refusal, match="another `riskfold predict` is writing"):
            predict_file(bundle, exported / "unlabelled.csv", out, Options())
        return load(*arguments)

    monkeypatch.setattr(files, "load_final_system", start_another)
    predict_file(bundle, exported / "test.csv", out, Options())
    assert len(pd.read_csv(out)) == 45


@pytest.mark.parametrize("during_the_run", [False, True])
def test_an_output_with_an_edited_cell_is_not_replaced(
    exported, bundle, tmp_path, monkeypatch, during_the_run
):
    posts, out, score = exported / "test.csv", tmp_path / "out.csv", FinalScorer.score
    predict_file(bundle, posts, out, Options())
    edited = out.read_bytes().replace(b",Low,", b",High,", 1)

    def save_the_edit(*arguments):
        out.write_bytes(edited)
        return score(*arguments)

    if during_the_run:
        monkeypatch.setattr(FinalScorer, "score", save_the_edit)
    else:
        out.write_bytes(edited)
    with pytest.raises(Refusal, match="add --overwrite"):
        predict_file(bundle, posts, out, Options())
    assert out.read_bytes() == edited
