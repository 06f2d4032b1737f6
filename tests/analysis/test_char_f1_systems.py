"""Systems and ensembles keep every place of a task that is scored by characters."""

import in_process
import pandas as pd
import pytest
from marked import CHARACTERS, marked_posts, reference_f1, write_study

from riskfold.core.evidence import Evidence
from riskfold.systems.heads.encoder_heads import CrfHead
from riskfold.systems.heads.encoder_recipe import EncoderTraining
from riskfold.systems.heads.tagging import BEGIN, OUTSIDE, tagged_spans
from riskfold.systems.heads.windows import Tokenised


def test_imported_offsets_and_their_consensus_score_as_the_reference(tmp_path):
    gold, said = marked_posts(40, "labelled"), marked_posts(40, "labelled", seed=1)["spans"]
    gold.assign(said=said).to_csv(tmp_path / "said.csv", index=False)
    entry = {"kind": "imported", "mix": "spans", "file": "said.csv", "columns": {"spans": "said"}}
    systems = {"first": entry | {"own_labels": {"spans": "spans"}}, "second": entry}
    changes = {"final": {}, "test": None, "unlabelled": None, "comparisons": []}
    config = write_study(tmp_path, systems=systems, ensembles={"both": {"members": list(systems)}}, **changes)
    metrics = pd.read_parquet(in_process.run(tmp_path, config).folder.metrics)
    scores = metrics[metrics["metric"] == "char_f1"].set_index("system")["value"].to_dict()
    names = ["first", "second", "both", "first (own file)"]
    assert scores == pytest.approx(dict.fromkeys(names, reference_f1(gold["spans"], said)))


def test_an_encoder_learns_and_is_selected_by_places():
    head = CrfHead(CHARACTERS.tasks["spans"], 4, EncoderTraining())
    post = Tokenised("kite kite", [[1, 2]], [(0, 4), (5, 9)], is_cut=False)
    gold = Evidence.at(post.post, [(5, 9)])
    assert head.target(post, gold) == [OUTSIDE, BEGIN]
    both = tagged_spans(post, [BEGIN, BEGIN], repeats=True)
    assert head.validate([both], [post], [gold]) == pytest.approx(2 / 3)
