"""Annotators who know the gold labels, and hand them back as a spreadsheet, Label Studio or doccano does."""

import contextlib
import csv
import json
from pathlib import Path

from riskfold.api.samples import write_sample
from riskfold.sampling.request import Request


def draw(root, file, out, count, **options):
    """Run `riskfold sample` on the study in `root`, and return what it says."""
    with contextlib.chdir(root):
        return " ".join(write_sample(Request(Path("results"), Path(file), count, **options), Path(out)))


def read_sample(path):
    """Each post's fields, in the file's order."""
    if path.suffix == ".json":
        return [task["data"] for task in json.loads(path.read_text())]
    if path.suffix == ".jsonl":
        return [json.loads(line) for line in path.read_text().splitlines()]
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def drawn_ids(path):
    return [post["row_id"] for post in read_sample(path)]


def write_rows(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def annotate(path, gold, spans=()):
    """Return the finished file. `gold` has by row id a column of labels, or lists of them, for each task."""
    posts, done = read_sample(path), path.with_stem(f"{path.stem}-done")
    answers = [gold.loc[post["row_id"]].to_dict() for post in posts]
    if path.suffix == ".csv":
        typed = [
            {task: "; ".join(_listed(given)) or "none" for task, given in row.items()} for row in answers
        ]
        write_rows(done, [post | row for post, row in zip(posts, typed, strict=True)])
        return done
    export = _label_studio if path.suffix == ".json" else _doccano
    items = [export(number, *pair, spans) for number, pair in enumerate(zip(posts, answers, strict=True), 1)]
    done.write_text(json.dumps(items) if path.suffix == ".json" else "\n".join(map(json.dumps, items)))
    return done


def _listed(answer):
    return [answer] if isinstance(answer, str) else list(answer)


def _places(post, phrases):
    return [(post["text"].index(phrase), post["text"].index(phrase) + len(phrase)) for phrase in phrases]


def _label_studio(number, post, answers, spans):
    results = []
    for task, answer in answers.items():
        if task in spans:
            places = zip(_places(post, answer), answer, strict=True)
            values = [
                {"start": start, "end": end, "text": text, "labels": [task]} for (start, end), text in places
            ]
        else:
            values = [{"choices": _listed(answer)}] if len(answer) else []
        kind = "labels" if task in spans else "choices"
        results += [{"from_name": task, "to_name": "post", "type": kind, "value": value} for value in values]
    return {"id": number, "data": post, "annotations": [{"id": number, "completed_by": 1, "result": results}]}


def _doccano(number, post, answers, spans):
    labels = sorted(
        label for task, answer in answers.items() if task not in spans for label in _listed(answer)
    )
    marked = [[*place, task] for task in spans for place in _places(post, answers[task])]
    given = {"cats": labels, "entities": marked} if spans else {"label": labels}
    return {"id": number, **post, **given, "Comments": []}
