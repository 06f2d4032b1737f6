import math
from ast import literal_eval
from copy import deepcopy
from itertools import islice, pairwise, product

import numpy as np
import pandas as pd
import pytest
import reference
import torch
from planted import CODEBOOK, planted_posts
from sklearn.utils.class_weight import compute_class_weight

from riskfold.core.codebook import Codebook
from riskfold.llm.checkpoints import Checkpoint
from riskfold.systems.heads.encoder_heads import CrfHead, asymmetric_loss
from riskfold.systems.heads.encoder_model import Encoder, EncoderRun
from riskfold.systems.heads.encoder_recipe import EncoderTraining
from riskfold.systems.heads.tagging import BEGIN, INSIDE, OUTSIDE, tagged_spans
from riskfold.systems.heads.windows import Tokenised

TASKS = Codebook(**CODEBOOK).tasks


def planted(task, count, seed):
    posts = planted_posts(count, seed)
    read = {"risk": str, "evidence": lambda cell: [] if cell == "none" else [cell], "factors": literal_eval}[
        task
    ]
    return posts.assign(**{task: posts[task].map(read)})


def tokenised(post, offsets):
    return Tokenised(post, [[0] * len(offsets)], offsets, False)


@pytest.fixture
def encoder(tiny_model):
    def of(task, backbone=None, **recipe):
        settings = reference.settings(**backbone or {})
        return Encoder(tiny_model("roberta"), settings, {task: TASKS[task]}, EncoderTraining(**recipe))

    return of


def run_on_planted(model, task):
    return EncoderRun(model, model.examples(planted(task, 96, 0)), planted(task, 40, 1))


@pytest.mark.parametrize("seed", range(3))
def test_the_crf_equals_brute_force_over_all_paths(seed):
    torch.manual_seed(seed)
    head = CrfHead(TASKS["evidence"], 4, EncoderTraining()).eval()
    for parameter in head.parameters():
        torch.nn.init.normal_(parameter)
    states, targets = torch.randn(2, 5, 4), [[0, 1, 2, 0, 1], [1, 2, 2]]
    mask = torch.arange(5) < torch.tensor([[5], [3]])
    posts = [tokenised("a b c d e", [(i, i + 1) for i in range(0, 2 * len(tags), 2)]) for tags in targets]
    losses, spans = (
        head.losses(states, mask, list(map(torch.tensor, targets))),
        head.read(states, mask, posts),
    )
    for row, (emissions, target) in enumerate(zip(head.project(states), targets, strict=True)):
        crf, scores = head.crf, {}
        for path in product(range(3), repeat=len(target)):
            steps = sum(crf.transitions[pair] for pair in pairwise(path))
            ends = crf.start_transitions[path[0]] + crf.end_transitions[path[-1]]
            scores[path] = (ends + steps + sum(emissions[pair] for pair in enumerate(path))).item()
        expected = math.log(sum(map(math.exp, scores.values()))) - scores[tuple(target)]
        assert losses[row].item() == pytest.approx(expected, abs=1e-4)
        assert spans[row] == tagged_spans(posts[row], max(scores, key=scores.get))


@pytest.mark.parametrize(
    ("probability", "present", "loss"),
    [
        (0.8, True, -0.2 * math.log(0.8)),
        (0.1, True, -0.9 * math.log(0.1)),
        (0.8, False, -(0.75**2) * math.log(0.25)),
        (0.04, False, 0),
    ],
)
def test_the_asymmetric_loss_by_its_formula(probability, present, loss):
    ours = asymmetric_loss(torch.tensor(probability).logit(), torch.tensor(present), EncoderTraining())
    assert ours.item() == pytest.approx(loss, abs=1e-6)


def test_the_asymmetric_loss_without_its_asymmetry_is_cross_entropy():
    logits, present = torch.linspace(-6, 6, 20), torch.arange(20) % 2 == 0
    plain = EncoderTraining(gamma_negative=0, gamma_positive=0, clip=0)
    expected = torch.nn.functional.binary_cross_entropy_with_logits(logits, present.float(), reduction="none")
    assert torch.allclose(asymmetric_loss(logits, present, plain), expected, atol=1e-4)
    extreme = torch.tensor([-200.0, 200, -200, 200], requires_grad=True)
    asymmetric_loss(extreme, torch.tensor([True, True, False, False]), EncoderTraining()).sum().backward()
    assert extreme.grad.isfinite().all()


def test_a_split_step_has_torchs_class_weighted_loss(encoder):
    model = encoder("risk", {"token_budget": 30})
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0
    examples = model.examples(planted("risk", 16, 0))
    classes = torch.stack([example.targets["risk"] for example in examples])
    weights = compute_class_weight("balanced", classes=np.arange(3), y=classes.numpy())
    logits = torch.tensor(
        [model.read([example.post])["risk"][0] for example in examples], dtype=torch.float64
    ).log()
    expected = torch.nn.functional.cross_entropy(logits, classes, torch.tensor(weights))
    assert len(set(weights)) > 1
    assert model.set_gradients(examples) == pytest.approx(expected.item(), abs=1e-6)


def test_tagged_pieces_become_whole_words():
    encoded = tokenised(
        "so hopeless, no way",
        [(0, 0), (0, 2), (2, 7), (7, 11), (11, 12), (12, 15), (15, 19), (0, 0)],
    )
    tags = [BEGIN, OUTSIDE, OUTSIDE, INSIDE, OUTSIDE, BEGIN, INSIDE, INSIDE]
    assert [encoded.post[start:end] for start, end in tagged_spans(encoded, tags)] == ["hopeless", "no way"]


@pytest.mark.parametrize("task", TASKS)
def test_each_head_learns_a_planted_signal_and_its_best_epoch_is_stored(encoder, tmp_path, task):
    backbone = {"gradient_checkpointing": False}
    model = encoder(task, backbone, epochs=15, learning_rate=5e-3, examples_per_step=8)
    run, posts = run_on_planted(model, task), list(map(model.reader.tokenise, planted(task, 20, 2)["post"]))
    after_each_epoch = [
        (model.read(posts), deepcopy(model.state_dict())) for record in run.train() if record.step % 12 == 0
    ]
    run.keep_best()
    model.save(tmp_path / "model.safetensors")
    assert run.scores[0] < 0.9 <= max(run.scores)
    assert run.best_epoch == np.argmax(run.scores) + 1 < 15

    stored, (answers, weights) = encoder(task), after_each_epoch[run.best_epoch - 1]
    stored.load(tmp_path / "model.safetensors")
    assert stored.read(posts) == answers
    torch.testing.assert_close(stored.state_dict(), weights, rtol=0, atol=0)


@pytest.mark.parametrize("task", TASKS)
def test_posts_that_were_not_annotated_change_nothing(encoder, task):
    def trained(extra):
        model = encoder(task, epochs=1)
        posts = pd.concat([pd.DataFrame({"post": extra, task: None}), planted(task, 12, 0)])
        run = EncoderRun(model, model.examples(posts), posts)
        return [step.loss for step in run.train()], run.scores

    assert trained(["so rain and a red kite"] * 5) == trained([])


def test_a_resumed_encoder_equals_an_unbroken_one(encoder, tmp_path):
    def weights(name, steps=None):
        model = encoder("factors", epochs=3, learning_rate=5e-3)
        run = run_on_planted(model, "factors")
        list(islice(run.train(Checkpoint(tmp_path / name, "digest", 0)), steps))
        run.keep_best()
        return run.scores, torch.cat([tensor.flatten() for tensor in model.state_dict().values()]).tolist()

    unbroken = weights("unbroken")
    assert weights("broken", 8) != unbroken
    assert weights("broken") == unbroken


@pytest.mark.gpu
@pytest.mark.parametrize("task", TASKS)
def test_each_head_learns_on_a_gpu_in_bfloat16(encoder, task):
    backbone = {"device": "cuda", "dtype": "bfloat16"}
    run = run_on_planted(encoder(task, backbone, epochs=15, learning_rate=5e-3, examples_per_step=8), task)
    list(run.train())
    assert run.scores[0] < 0.9 <= max(run.scores)
