import pytest
import reference
import torch

from riskfold.core.errors import Refusal
from riskfold.core.recipes import Scoring
from riskfold.llm.backbone import Backbone
from riskfold.systems.language.scoring import extract_spans, score_posts

SCORING = Scoring(max_new_tokens=12)


@pytest.fixture(scope="module")
def codebook(cup):
    """Six factors of unlike length: the reference reads the whole prompt again for each."""
    return reference.brief(cup, 6)


def assert_equals_reference(backbone, stock, encoder, scoring=SCORING):
    answers = score_posts(backbone, encoder, reference.POSTS, scoring)
    assert list(answers) == list(reference.POSTS)
    for row_id, post in reference.POSTS.items():
        expected = reference.score(stock, encoder, post, scoring.max_new_tokens, scoring.yes_above)
        assert answers[row_id] == (pytest.approx(expected, abs=1e-4) if encoder.slots else expected)
    assert len({str(answer) for answer in answers.values()}) > 1
    return answers


@pytest.mark.parametrize("architecture", ["qwen2", "unpacked"])
@pytest.mark.parametrize("adapted", [False, True])
def test_cached_batched_scoring_equals_the_reference(tiny_model, tmp_path, codebook, architecture, adapted):
    folder = tiny_model(architecture)
    backbone = Backbone.load(folder, reference.settings())
    if adapted:
        reference.with_random_adapter(folder, tmp_path)
        backbone.load_adapter(tmp_path)
    stock = reference.stock_model(folder, tmp_path if adapted else None).eval()
    for encoder in reference.encoders(folder, codebook).values():
        assert_equals_reference(backbone, stock, encoder)


@pytest.mark.parametrize("budget", [{"token_budget": 150}, {"cache_budget": 1}, {"quantisation": "nf4"}])
def test_budgets_and_nf4_equal_the_reference(tiny_model, codebook, budget):
    backbone = Backbone.load(tiny_model(), reference.settings(**budget))
    # In train mode, bitsandbytes leaves the stock model's 4-bit weights as they are.
    stock = reference.stock_model(tiny_model(), **budget).train()
    for encoder in reference.encoders(tiny_model(), codebook).values():
        assert_equals_reference(backbone, stock, encoder)


def test_all_24_factors_follow_the_models_own_answers_of_unlike_length(tiny_model, cup):
    task = reference.brief(cup).tasks["factors"].model_copy(update={"absent_word": "Not at all"})
    encoder = reference.encoders(tiny_model(), cup.model_copy(update={"tasks": {"factors": task}}))["factors"]
    backbone = Backbone.load(tiny_model(), reference.settings())
    firsts = sorted(answer[0] for answer in score_posts(backbone, encoder, reference.POSTS, SCORING).values())
    # Some posts say yes to the first factor and some no, so their rows grow by unlike lengths.
    scoring = Scoring(yes_above=(firsts[1] + firsts[2]) / 2)
    assert_equals_reference(backbone, reference.stock_model(tiny_model()), encoder, scoring)


def test_rows_that_stop_early_leave_the_others_unchanged(tiny_model, codebook):
    encoder = reference.encoders(tiny_model(), codebook)["evidence"]
    encoder.chat.stop_tokens = set(range(0, 700, 5))
    backbone = Backbone.load(tiny_model(), reference.settings())
    answers = assert_equals_reference(backbone, reference.stock_model(tiny_model()), encoder)
    assert len(set(map(len, answers.values()))) > 2


@pytest.mark.parametrize("task", ["factors", "evidence"])
def test_nothing_is_read_from_the_caches_unset_room(tiny_model, codebook, monkeypatch, task):
    monkeypatch.setattr(
        torch.Tensor, "new_empty", lambda like, shape, **options: like.new_full(shape, torch.nan, **options)
    )
    encoder = reference.encoders(tiny_model(), codebook)[task]
    encoder.chat.stop_tokens = set(range(0, 700, 5))
    backbone = Backbone.load(tiny_model(), reference.settings())
    assert_equals_reference(backbone, reference.stock_model(tiny_model()), encoder)


def test_bf16_label_logits_do_not_tie(tiny_model, codebook):
    encoder = reference.encoders(tiny_model(), codebook)["risk"]
    backbone = Backbone.load(tiny_model(), reference.settings(dtype="bfloat16"))
    # One large shared direction puts every logit where bf16 moves in coarse steps.
    head = backbone.model.get_output_embeddings().weight.data
    head[:, 0] = 2000
    posts = {str(number): "word " * number for number in range(1, 21)}
    answers = score_posts(backbone, encoder, posts, SCORING)
    assert len({answer[0] for answer in answers.values()}) == 20


def test_damaged_weights_are_refused(tiny_model, codebook):
    backbone = Backbone.load(tiny_model(), reference.settings())
    backbone.model.model.norm.weight.data[0] = torch.nan
    for encoder in reference.encoders(tiny_model(), codebook).values():
        with pytest.raises(Refusal, match="not finite"):
            score_posts(backbone, encoder, reference.POSTS, SCORING)


@pytest.mark.parametrize(
    ("generated", "expected"),
    [
        (" none", "none"),
        ("", "none"),
        (" something else", "unlocated"),
        (" no HOPE\n I can't go on\n made up\n No hope", ["I can’t  go on", "no hope"]),
    ],
)
def test_only_text_of_the_post_comes_out(tiny_model, cup, generated, expected):
    post = "🙂 I can’t  go on, no hope."
    spans = extract_spans(reference.encoders(tiny_model(), cup)["evidence"], post, generated)
    assert (spans if isinstance(spans, str) else [post[start:end] for start, end in spans]) == expected
