import errno
from itertools import islice

import pytest
import reference
import torch
from checkpoint_faults import DAMAGES, disk_error, full_disk

from riskfold.core.errors import Refusal
from riskfold.core.recipes import Scoring, Training
from riskfold.llm.backbone import Backbone
from riskfold.llm.checkpoints import Checkpoint
from riskfold.llm.training import train
from riskfold.systems.language.scoring import score_posts, score_remaining


@pytest.fixture(scope="module")
def run(tiny_model, cup):
    examples = [example for example in reference.examples(tiny_model(), cup) if len(example.answers) < 24]

    def training(checkpoint=None, steps=None, dropout=0.1, memory=None):
        recipe = Training(examples_per_step=4, learning_rate=1e-2, lora_dropout=dropout)
        backbone = Backbone.load(tiny_model(), reference.settings())
        backbone.add_adapter(recipe)
        passes = limit_memory(backbone, memory or 10**9)
        records = list(islice(train(backbone, examples, recipe, checkpoint), steps))
        weights = torch.cat([p.flatten() for p in backbone.model.parameters() if p.requires_grad])
        return records, weights, len(passes)

    return training


@pytest.fixture(scope="module")
def unbroken(run):
    return run()


def limit_memory(backbone, tokens):
    """A pass over more tokens fails as it would on a full GPU. Returns the passes that did not."""
    passes = []

    def check(_, inputs):
        if inputs[0].numel() > tokens:
            raise torch.OutOfMemoryError
        passes.append(inputs[0].numel())

    backbone.model.get_input_embeddings().register_forward_pre_hook(check)
    return passes


@pytest.mark.parametrize("stop", [1, 3, 4, 6])
def test_a_resumed_run_equals_an_unbroken_one(run, unbroken, tmp_path, stop):
    records, weights, _ = unbroken
    run(Checkpoint(tmp_path / "c.pt", "a", 0), stop)
    resumed_records, resumed_weights, passes = run(Checkpoint(tmp_path / "c.pt", "a", 0))
    assert (resumed_records, passes) == (records, 6 - stop)
    assert torch.equal(resumed_weights, weights)


def test_a_checkpoint_that_is_foreign_is_never_resumed(run, tmp_path, caplog):
    path = tmp_path / "c.pt"
    run(Checkpoint(path, "a", 0), 2)
    assert Checkpoint(path, "a", 0).load()
    assert run(Checkpoint(path, "b", 0))[2] == 6
    assert "other settings or data" in caplog.text


@pytest.mark.parametrize("damage", DAMAGES)
def test_training_starts_anew_after_damage(run, unbroken, tmp_path, caplog, damage):
    path = tmp_path / "c.pt"
    run(Checkpoint(path, "a", 0), 2)
    damage(path)
    _, weights, passes = run(Checkpoint(path, "a", 0))
    assert f"{path} is damaged" in caplog.text
    assert passes == 6
    assert torch.equal(weights, unbroken[1])


@pytest.mark.parametrize("damage", DAMAGES)
def test_damaged_answers_are_not_resumed(tmp_path, caplog, damage):
    checkpoint = Checkpoint(tmp_path / "c.pt", "a", 0)
    answers = {"risk": {str(number): [number / 1000, 1 - number / 1000] for number in range(1000)}}
    checkpoint.save(answers)
    assert checkpoint.load() == answers
    damage(checkpoint.path)
    assert checkpoint.load() is None
    assert f"{checkpoint.path} is damaged" in caplog.text


def test_no_change_to_the_zip_directory_changes_what_is_resumed(tmp_path):
    checkpoint, weights = Checkpoint(tmp_path / "c.pt", "a", 0), torch.rand(8)
    checkpoint.save({"weights": weights})
    sound, resumed = checkpoint.path.read_bytes(), []
    assert torch.equal(checkpoint.load()["weights"], weights)
    for place in range(sound.index(b"PK\x01\x02"), len(sound)):
        checkpoint.path.write_bytes(sound[:place] + bytes([sound[place] ^ 0x10]) + sound[place + 1 :])
        state = checkpoint.load()
        assert state is None or torch.equal(state["weights"], weights), place
        resumed.append(state is not None)
    # A changed date is harmless, and a changed name or size is not.
    assert any(resumed) and not all(resumed)


@pytest.mark.parametrize("room", [0, 5000, 200_000, 400_500])
def test_a_full_disk_leaves_the_earlier_checkpoint(tmp_path, room):
    checkpoint = Checkpoint(tmp_path / "c.pt", "a", 0)
    checkpoint.save({"step": 1})
    with full_disk(room), pytest.raises((OSError, RuntimeError)) as failure:
        checkpoint.save({"weights": torch.rand(100_000)})
    assert disk_error(failure.value) == errno.EFBIG
    assert list(tmp_path.iterdir()) == [checkpoint.path]
    assert checkpoint.load() == {"step": 1}


def test_a_checkpoint_waits_for_its_interval(run, tmp_path):
    run(Checkpoint(tmp_path / "c.pt", "a", 3600))
    assert not list(tmp_path.iterdir())


def test_too_little_memory_lowers_the_budget_and_changes_no_gradient(run, caplog):
    records, _, passes = run(dropout=0)
    squeezed, _, more_passes = run(dropout=0, memory=330)
    assert more_passes > passes
    assert "going on with token_budget" in caplog.text
    assert [r.gradient_norm for r in squeezed] == pytest.approx([r.gradient_norm for r in records], rel=1e-3)
    with pytest.raises(Refusal, match=r"One example alone.*max_post_tokens"):
        run(memory=20)


def test_scoring_goes_on_from_its_answers_and_survives_too_little_memory(tiny_model, cup):
    encoder = reference.encoders(tiny_model(), cup)["risk"]
    posts = {str(number): "word " * number for number in range(1, 25)}
    backbone = Backbone.load(tiny_model(), reference.settings(token_budget=600))
    whole, answers = score_posts(backbone, encoder, posts, Scoring()), {}
    next(score_remaining(backbone, encoder, posts, Scoring(), answers))
    assert 0 < len(answers) < len(posts)
    list(score_remaining(backbone, encoder, posts, Scoring(), answers))
    assert answers == whole

    limit_memory(backbone, 300)
    squeezed = score_posts(backbone, encoder, posts, Scoring())
    assert backbone.settings.token_budget <= 300
    assert all(squeezed[row_id] == pytest.approx(whole[row_id], abs=1e-5) for row_id in posts)
