import json

import pytest
import tokenizer_shapes as shapes
import yaml
from studies import tiny_config, write_inputs

from riskfold.cli.preview import preview
from riskfold.core.errors import Refusal

POSTS = """row_id,anon_user_id,post,risk,evidence,factors
a,1,so pebble,Low,none,[]
b,2,so harbour red kite \x1b[0m rain,High,red kite,['weather']
c,3,so meadow,Middle,none,[]
d,4,so pebble again,Low,none,[]
e,5,so harbour again,High,none,[]
f,6,so meadow again,Middle,none,[]
"""
OPENING = "<|im_start|>user\n"
HANDOVER = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A study whose model has no weights."""
    root = tmp_path_factory.mktemp("preview")
    write_inputs(root, 1)
    (root / "labelled.csv").write_text(POSTS)
    (shapes.save_language_model(root / "model", "bytes", "qwen3_thinking") / "model.safetensors").unlink()
    systems = {kind: {"kind": kind, "backbone": "tiny", "mix": "all"} for kind in ("zero_shot", "heads")}
    systems["words"] = {"kind": "tfidf", "mix": "risk"}
    (root / "config.yaml").write_text(yaml.safe_dump(tiny_config(systems=systems)))
    return root


@pytest.fixture
def shown(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)

    def run(*arguments, as_json=True, **options):
        preview(*arguments, as_json=as_json, **options)
        output = capsys.readouterr().out
        return json.loads(output) if as_json else output

    return run


def test_it_shows_the_example_of_each_kind_of_task(shown, folder):
    assert shown("tiny_all", "risk") == {
        "text": f"{OPENING}Level?\nso pebble{HANDOVER}Answer: Low",
        "taught": " Low",
    }
    evidence = shown("tiny_all", "evidence")
    assert evidence["text"].endswith(f"rain{HANDOVER}Evidence: red kite<|im_end|>")
    assert evidence["taught"] == " red kite<|im_end|>"
    assert shown("tiny_all", "evidence", row="c")["taught"] == " none<|im_end|>"
    assert "weather: Yes\nfood: No\ntravel:" in shown("tiny_all", "factors")["text"]
    assert not (folder / "results").exists()


def test_a_system_that_is_not_trained_or_not_prompted(shown):
    assert shown("zero_shot", "risk") == {
        "text": f"{OPENING}Level?\nso pebble{HANDOVER}Answer:",
        "taught": "",
    }
    assert shown("heads", "risk") == {"text": "<s>so pebble", "taught": "Low"}


def test_a_post_sends_no_command_to_the_terminal(shown):
    output = shown("tiny_all", "evidence", as_json=False)
    assert "red kite \\x1b[0m rain" in output
    assert "\x1b" not in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tiny_al", "risk"], "did you mean 'tiny_all'"),
        (["words", "risk"], "no system 'words' on a backbone"),
        (["tiny_risk", "evidence"], "has no task 'evidence'"),
        (["tiny_all", "risk", "z"], "--row: no labelled post"),
    ],
)
def test_what_the_study_lacks_is_refused(shown, arguments, message):
    with pytest.raises(Refusal, match=message):
        shown(*arguments)
