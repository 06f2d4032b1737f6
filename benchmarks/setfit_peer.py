"""SetFit on the very training posts of a study's systems: python -m benchmarks.setfit_peer CONFIG SYSTEM ...

It needs `pip install setfit`, and prints a line of JSON for each system. It answers the system's first task,
which must be a choice.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import pandas as pd
from datasets import Dataset
from setfit import SetFitModel, Trainer, TrainingArguments
from sklearn.metrics import f1_score

from riskfold.core.schema import read_yaml
from riskfold.data.splits.unscored import with_scored_labels
from riskfold.plan.prepare import prepare
from riskfold.plan.system_plan import training_rows


def answers(training: pd.DataFrame, task: str, posts: pd.Series, options: argparse.Namespace) -> pd.Series:
    labels = sorted(set(training[task]))
    model = SetFitModel.from_pretrained(options.model)
    data = Dataset.from_dict(
        {"text": list(training["post"]), "label": list(map(labels.index, training[task]))}
    )
    with tempfile.TemporaryDirectory() as scratch:
        arguments = TrainingArguments(
            output_dir=scratch,
            max_steps=options.steps,
            body_learning_rate=options.rate,
            logging_steps=10,
            save_strategy="no",
            report_to="none",
            show_progress_bar=False,
        )
        Trainer(model=model, args=arguments, train_dataset=data).train()
    return pd.Series([labels[int(number)] for number in model.predict(list(posts))], posts.index)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("systems", nargs="+")
    parser.add_argument("--labelled", help="in place of the study's file")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--steps", type=int, default=-1, help="of 16 pairs; by default SetFit's, all pairs")
    parser.add_argument("--rate", type=float, default=2e-5, help="by default SetFit's")
    options = parser.parse_args()
    config = read_yaml(options.config) | ({"labelled": options.labelled} if options.labelled else {})
    prepared = prepare(config, may_download=True)
    assert prepared.labelled
    plan, posts = prepared.plan, prepared.labelled.frame.sort_index()
    for name in options.systems:
        system, started = plan.lineup.systems[name], time.process_time()
        task, folds = system.tasks[0], []
        for fold in plan.folds:
            training = training_rows(posts, fold, system.entry.user_share).dropna(subset=task)
            folds.append(answers(training, task, posts["post"][posts["fold"] == fold], options))
        gold = with_scored_labels(posts, [task])[task].dropna()
        score = f1_score(list(gold), list(pd.concat(folds)[gold.index]), average="weighted")
        minutes = (time.process_time() - started) / 60
        print(json.dumps({"posts of": name, "weighted_f1": score, "cpu_minutes": minutes}), flush=True)


if __name__ == "__main__":
    main()
