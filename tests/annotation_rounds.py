"""Real posts, annotated in rounds by their gold labels: those that `riskfold sample` picks, and random ones.

`python tests/annotation_rounds.py CORPUS FOLDER [redrawn]` prints the figures of docs/results.md. It needs
RISKFOLD_TEST_DATA and the reader's model. FOLDER keeps the reader's states and each finished seed.
"""

import contextlib
import io
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from annotators import annotate, draw, drawn_ids
from in_process import run
from real_studies import epitome
from sklearn.metrics import f1_score

from riskfold.core.codebook import load_codebook
from riskfold.plan.prepare import prepare
from riskfold.predict.answering import Scores, decide
from riskfold.run.final_system import StoredFinalSystem
from riskfold.sampling.scoring import score_candidates

SEEDS, ROUND = range(10), 50
SIZES = {"picked": range(50, 351, ROUND), "random": (50, 100, 150, 200, 250, 300, 350, 500)}
MINILM, DEBERTA = "sentence-transformers/all-MiniLM-L6-v2", "MoritzLaurer/deberta-v3-base-zeroshot-v2.0"


def annomi(data):
    turns = pd.read_csv(data / "annomi/AnnoMI-simple.csv", keep_default_na=False, dtype=str)
    turns = turns[turns["interlocutor"] == "therapist"]
    labels = {
        "reflection": "The therapist reflects what the client said.",
        "question": "The therapist asks a question.",
        "therapist_input": "The therapist gives information or advice.",
        "other": "The therapist makes small talk.",
    }
    return turns[["transcript_id", "utterance_text", "main_therapist_behaviour"]], {"labels": labels}, MINILM


def replies(data):
    labels = {
        "none": "The writer is neutral.",
        "weak": "The writer offers encouragement or comfort.",
        "strong": "The writer feels sorry, sad or concerned for the other person.",
    }
    return epitome(data)[0][["user", "post", "reaction"]], {"labels": labels, "ordered": True}, MINILM


def cssrs(data):
    posts = pd.read_csv(data / "patil/human_n_llm_labeled_rSuicidewatch_posts.csv", dtype={"severity": str})
    task = load_codebook("cssrs").tasks["severity"].model_dump(include={"labels", "statements", "ordered"})
    return posts[["author", "content", "severity"]], task, DEBERTA


CORPORA = {"annomi": annomi, "epitome": replies, "cssrs": cssrs}


def start(root, task, model):
    """Return the config of a study that has only the states and models of earlier seeds."""
    for path in root.glob("results/*"):
        if path.name not in ("states", "models"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    for path in [*root.glob("round*"), *root.glob(".round*")]:
        path.unlink()
    book = {"tasks": {"level": task | {"kind": "choice", "metric": "macro_f1"}}}
    (root / "codebook.yaml").write_text(yaml.safe_dump(book, sort_keys=False))
    config = {
        "study": "rounds",
        "preset": "strong",
        "codebook": "codebook.yaml",
        "results": str(root / "results"),
        "backbones": {"reader": {"model": model, "quantisation": "none", "dtype": "float32"}},
        "mixes": {"all": ["level"]},
        "systems": {"probe": {"kind": "probe", "backbone": "reader", "mix": "all"}},
        "final": {"level": "probe"},
    }
    with contextlib.chdir(root):
        prepare(config, may_download=False).plan.backbone_files.fetch(["reader"])
    return config


def measure(root, config, files, untouched):
    """Run the study. Return its score on posts that it never saw, and the interval that it reports."""
    plan = run(root, config | {"labelled": list(map(str, files))}, pages=False)
    final = StoredFinalSystem.load(plan.folder.root, {})
    tables = score_candidates(final, untouched["post"], None)
    answers = decide(final, Scores(tables, {}), untouched["post"].to_dict()).table["level"].to_pylist()
    reported = (
        pd.read_parquet(plan.folder.metrics).query("system == 'final' and metric == 'macro_f1'").iloc[0]
    )
    score = f1_score(untouched["level"], answers, average="macro")
    return {"score": score, **{key: float(reported[key]) for key in ("value", "low", "high", "n")}}


def one_seed(root, pool, untouched, task, model, seed):
    config, files = start(root, task, model), []
    pool[["user", "post"]].to_csv(root / "pool.csv")
    run(root, config, pages=False)
    for size in SIZES["picked"]:
        draw(root, "pool.csv", f"round{size}.csv", ROUND, seed=seed)
        files.append(annotate(root / f"round{size}.csv", pool[["level"]]))
        labelled = pool.loc[[row_id for file in files for row_id in drawn_ids(file)]]
        found = measure(root, config, files, untouched)
        yield {
            "way": "picked",
            "labels": size,
            "rarest": int((labelled["level"] == _rarest(pool)).sum()),
        } | found
    config, order = start(root, task, model), pool.sample(frac=1, random_state=seed)
    for size in SIZES["random"]:
        order[:size].to_csv(root / "random.csv")
        found = measure(root, config, ["random.csv"], untouched)
        yield {
            "way": "random",
            "labels": size,
            "rarest": int((order["level"][:size] == _rarest(pool)).sum()),
        } | found


def _rarest(posts):
    return posts["level"].value_counts().idxmin()


if __name__ == "__main__":
    corpus, folder = sys.argv[1], Path(sys.argv[2]).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    posts, asked, reader = CORPORA[corpus](Path(os.environ["RISKFOLD_TEST_DATA"]))
    posts = posts.set_axis(["user", "post", "level"], axis=1).reset_index(drop=True)
    posts = posts.set_axis([f"p{row}" for row in posts.index]).rename_axis("row_id")
    users = pd.factorize(posts["user"])[0]
    for number in SEEDS:
        # The way of picking was chosen without the untouched users of the fixed split.
        split = number if "redrawn" in sys.argv else 999
        is_untouched = np.random.default_rng(split).random(users.max() + 1)[users] >= 0.7
        if not (saved := folder / f"seed{number}.json").exists():
            with contextlib.redirect_stderr(io.StringIO()):
                rows = list(
                    one_seed(folder, posts[~is_untouched], posts[is_untouched], asked, reader, number)
                )
            saved.write_text(json.dumps(rows))
    runs = pd.concat(pd.read_json(folder / f"seed{number}.json") for number in SEEDS)
    runs["holds"] = runs["score"].between(runs["low"], runs["high"])
    print(runs.groupby(["way", "labels"]).mean().round(3), runs.groupby("way")["holds"].agg(["sum", "size"]))
