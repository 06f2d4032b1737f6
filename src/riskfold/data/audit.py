"""The audit: what a labelled file holds, and what in it could bias a result. It quotes no cell."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import pandas as pd

from riskfold.core.codebook import Codebook, LabelledTask, SpansTask
from riskfold.core.metrics import by_characters
from riskfold.core.phrases import PhraseFinder, text_key
from riskfold.core.recipes import Training
from riskfold.core.timelines import cases
from riskfold.data.corpus.placing import count_unlocated
from riskfold.data.corpus.rows import Rows
from riskfold.data.faults import DataFinding
from riskfold.data.files.text_files import is_garbled
from riskfold.data.settings import Folds
from riskfold.data.splits.leaks import repeated_posts, shared_with, user_spellings
from riskfold.data.tools.reddit import is_placeholder

# A rule of thumb, since no tokenizer is at hand before a model is fetched.
BYTES_PER_TOKEN = 4
DEFAULT_FOLDS = Folds().count
# What a spreadsheet program leaves of text that it took for a formula.
FORMULA_ERRORS = ("#NAME?", "#REF!", "#VALUE!", "#ERROR!")
HTML_ESCAPE = r"&(?:amp|lt|gt|quot|nbsp|#x?[0-9a-fA-F]+);"


def audit(
    rows: Rows,
    codebook: Codebook,
    others: Mapping[str, Rows] | None = None,
    token_limits: Collection[int] = (Training().max_post_tokens,),
) -> dict[str, Any]:
    """Return counts and warnings for `rows`. `others` are the study's other files, by name.

    `warnings` may name rows and headers. `findings` says the same with counts only, and is safe to share.
    """
    posts, texts = rows.frame, rows.frame["post"].map(text_key)
    asked = {name: task for name, task in codebook.tasks.items() if name in posts}
    findings = [
        *rows.findings,
        *_file_findings(rows),
        *user_spellings(rows),
        *repeated_posts(posts, texts, {name: task for name, task in asked.items() if task.unit == "post"}),
    ]
    for name, other in (others or {}).items():
        findings += shared_with(rows, name, other)
    findings += _long_posts(posts["post"], token_limits)

    tasks: dict[str, dict[str, Any]] = {}
    for name, task in asked.items():
        of_task = cases(posts, task)
        annotated = of_task[of_task[name].notna()]
        if isinstance(task, SpansTask):
            tasks[name], task_findings = _audit_phrases(name, task, annotated)
        else:
            tasks[name], task_findings = _audit_labels(name, task, annotated, posts.get("fold"))
        if skipped := list(of_task.index[of_task[name].isna()]):
            tasks[name]["not_annotated"] = len(skipped)
            sentence = (
                f"{name}: {len(skipped)} {task.unit}(s) are not annotated; they are neither taught nor scored"
            )
            findings.append(DataFinding(sentence, skipped))
        findings += task_findings
    report = {
        "posts": len(posts),
        "users": posts["user"].nunique(),
        "tasks": tasks,
        "dropped": [row.place for row in rows.dropped],
        "warnings": [_warning(finding, rows) for finding in findings],
        "findings": [f"{finding.sentence}." for finding in findings],
    }
    if rows.file_counts:
        report["files"] = rows.file_counts
    return report


def _warning(finding: DataFinding, rows: Rows) -> str:
    """Return a finding with its rows and advice. Posts go by their row, since ids may be user names."""
    place = finding.place or rows.name_posts(finding.ids)
    shown = f" ({place})" if place else ""
    return f"{finding.sentence}{shown}. {finding.advice}".strip()


def _file_findings(rows: Rows) -> Iterator[DataFinding]:
    # Stacked files have said so already, each for itself.
    if not rows.has_ids and len(set(rows.paths.values())) < 2:
        yield DataFinding("There is no id column, so rows are numbered from 1 in the order of the file")
    if not rows.has_users:
        likely = rows.unused_like("user", "username", "userid", "author", "writer", "subject")
        yield DataFinding(
            "There is no user column, so each post is its own group: "
            "one writer's posts can fall on both sides of a fold",
            advice=f"If {likely!r} names the writer, map user to it." if likely else "",
        )
    if rows.dropped:
        yield DataFinding(f"{len(rows.dropped)} bad row(s) were dropped")
    if lost := list(rows.frame.index[rows.frame["post"].isin(FORMULA_ERRORS)]):
        yield DataFinding(
            f"{len(lost)} post(s) hold a spreadsheet's formula error in place of their text", lost
        )
    if garbled := list(rows.frame.index[rows.frame["post"].map(is_garbled)]):
        advice = "The file was once opened in the wrong encoding. Use an earlier copy, or mend it with ftfy."
        yield DataFinding(
            f"{len(garbled)} post(s) hold garbled characters, such as â€™ for ’", garbled, advice
        )
    yield from _reddit_findings(rows)
    if "fold" not in rows.frame and (users := rows.frame["user"].nunique()) < DEFAULT_FOLDS:
        yield DataFinding(f"{users} user(s) are too few for {DEFAULT_FOLDS} folds")


def _reddit_findings(rows: Rows) -> Iterator[DataFinding]:
    posts = rows.frame["post"]
    if rows.user_names and (unknown := [key for key in posts.index if key not in rows.user_names]):
        yield DataFinding(f"{len(unknown)} post(s) have no known author, so each is its own group", unknown)
    if removed := list(posts.index[posts.map(is_placeholder)]):
        advice = "Remove them, or map post to title+selftext."
        yield DataFinding(f"{len(removed)} post(s) are only a placeholder such as [removed]", removed, advice)
    if escaped := list(posts.index[posts.str.contains(HTML_ESCAPE)]):
        yield DataFinding(
            f"{len(escaped)} post(s) hold HTML escapes such as &amp;, which are read as written", escaped
        )


def _long_posts(posts: pd.Series, token_limits: Collection[int]) -> Iterator[DataFinding]:
    tokens = posts.map(lambda post: max(len(post.encode()) / BYTES_PER_TOKEN, len(post.split())))
    for limit in sorted(token_limits):
        if long := list(posts.index[tokens > limit]):
            yield DataFinding(f"About {len(long)} post(s) are cut by a model that reads {limit} tokens", long)


def _audit_phrases(
    name: str, task: SpansTask, posts: pd.DataFrame
) -> tuple[dict[str, Any], list[DataFinding]]:
    inexact, unlocated = 0, []
    for row_id, post, phrases in zip(posts.index, posts["post"], posts[name], strict=True):
        finder = PhraseFinder(post)
        inexact += sum(phrase not in post for phrase in phrases)
        if by_characters(task):
            unlocated += [row_id] * count_unlocated([phrases])
        else:
            unlocated += [row_id for phrase in phrases if not finder.find(phrase, fuzzy=True)]
    counts = {
        "phrases": sum(map(len, posts[name])),
        "posts_without": sum(not phrases for phrases in posts[name]),
        "not_verbatim": inexact,
        "unlocated": len(unlocated),
    }
    findings = []
    # Where characters are scored, reading has said so already.
    if unlocated and not by_characters(task):
        sentence = f"{name}: {len(unlocated)} phrase(s) are not in their post; they are scored, not taught"
        findings.append(DataFinding(sentence, list(dict.fromkeys(unlocated))))
    if len(posts) and not counts["phrases"]:
        findings.append(DataFinding(f"{name}: no post has a phrase, and a blank cell counts as no evidence"))
    return counts, findings


def _audit_labels(
    name: str, task: LabelledTask, posts: pd.DataFrame, folds: pd.Series | None
) -> tuple[dict[str, Any], list[DataFinding]]:
    given = posts[name].explode().dropna()
    counts = Counter(given)
    findings = []
    if unused := task.labels.keys() - counts.keys():
        findings.append(DataFinding(f"{name}: no {task.unit} has the label(s) {', '.join(sorted(unused))}"))
    if folds is None:
        # However the folds are drawn, a user's posts are in one of them.
        owners, needed = posts["user"], DEFAULT_FOLDS
        problem = f"with fewer than {needed} users each, one of {needed} folds must lack"
    else:
        owners, needed, problem = folds, folds.nunique(), f"some fold holds out no {task.unit} with"
    spread = Counter(label for label, _ in set(zip(given, owners.loc[given.index], strict=True)))
    if lacking := sorted(label for label, count in spread.items() if count < needed):
        findings.append(DataFinding(f"{name}: {problem} {', '.join(lacking)}"))
    return {"labels": {label: counts[label] for label in task.labels}}, findings
