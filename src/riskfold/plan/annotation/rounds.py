"""The rounds in which a study's posts were annotated. Those that a model chose are not scored."""

import json
from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from riskfold.core.codebook import ChoiceTask, Codebook, LabelledTask
from riskfold.core.digests import Round, Rounds
from riskfold.core.errors import Refusal
from riskfold.data.corpus.matching import NO_MATCH, identities, match_posts
from riskfold.data.corpus.rows import SAMPLE_ROLE, Rows
from riskfold.data.splits.unscored import CHOSEN, with_flag
from riskfold.plan.frozen import FrozenTables
from riskfold.plan.study_posts import StudyPosts
from riskfold.store.samples import (
    IS_CANDIDATE,
    IS_RANDOM,
    Sample,
    answer_column,
    require_recorded,
    stored_samples,
    trace,
)


def with_rounds(
    posts: StudyPosts, codebook: Codebook, frozen: FrozenTables
) -> tuple[StudyPosts, Rounds | None]:
    """Flag the labelled posts that a model chose, and describe the rounds if there were any."""
    samples, labelled = stored_samples(frozen.folder), posts.labelled
    _refuse_drawn_evaluation_sets(posts)
    names = labelled.frame.get(SAMPLE_ROLE, pd.Series(None, labelled.frame.index, object))
    require_recorded(names, samples, frozen.folder, "labelled")
    frame = labelled.frame.drop(columns=SAMPLE_ROLE, errors="ignore")
    traced = trace(known := identities(frame["post"]), names, samples) if samples else {}
    chosen = _chosen(traced, known) if traced else frame.index[:0]
    posts = replace(
        posts,
        labelled=replace(labelled, frame=with_flag(frame, CHOSEN, chosen)),
        remarks=[*posts.remarks, *_remarks(traced, chosen, posts)],
    )
    # Samples that one model drew are one round.
    by_model: dict[str, list[Sample]] = {}
    for sample in traced:
        if sample.purpose == "training":
            by_model.setdefault(sample.source[0], []).append(sample)
    if not by_model:
        return posts, None
    rounds, answers, heldout = [], dict[str, pd.Series](), posts.validation or labelled
    for number, of_round in enumerate(by_model.values()):
        row_ids = pd.concat([traced[sample] for sample in of_round]).index
        counts = {"added": len(row_ids), "chosen": int(row_ids.isin(chosen).sum())}
        rounds.append(Round(labelled_before=of_round[0].labelled, **counts))
        answers |= {
            Rounds.column(task, number): given for task, given in _answers(of_round, heldout, codebook)
        }
    return posts, Rounds(rounds=rounds, answers=frozen.add(pd.DataFrame(answers, heldout.frame.index)))


def _refuse_drawn_evaluation_sets(posts: StudyPosts) -> None:
    parts = {
        "validation": posts.validation,
        **{f"the test set {name}": test.rows for name, test in posts.tests.items()},
    }
    for name, rows in parts.items():
        if rows and SAMPLE_ROLE in rows.frame and rows.frame[SAMPLE_ROLE].notna().any():
            raise Refusal(
                f"{name}: it has posts that `riskfold sample` drew. A model helped to choose them, so scores "
                "on them would mislead. List their file under labelled."
            )


def _chosen(traced: dict[Sample, pd.Series], known: pd.DataFrame) -> pd.Index:
    """Return the ids of the traced posts that are in the random part of no round."""
    chosen = pd.concat(traced.values()).index
    for sample, rows in traced.items():
        if sample.purpose != "training":
            continue
        posts, places = sample.posts, match_posts(sample.posts, known)
        # With every candidate labelled, the choice among them no longer matters.
        is_exhausted = posts["text"][posts[IS_CANDIDATE]].isin(known["text"]).all()
        random = posts.index[posts[IS_RANDOM] | (posts[IS_CANDIDATE] & is_exhausted)]
        of_earlier_rounds = known.index[(places != NO_MATCH) & posts.index[places].isin(random)]
        chosen = chosen.difference(rows.index[rows.isin(random)]).difference(of_earlier_rounds)
    return chosen


def _remarks(traced: dict[Sample, pd.Series], chosen: pd.Index, posts: StudyPosts) -> Iterator[str]:
    if len(chosen):
        count = len(posts.labelled.frame)
        unscored = f", but scores and fitted rules rest on the other {count - len(chosen)}"
        yield (
            f"A model chose {len(chosen)} of the {count} labelled posts for annotation. The systems learn "
            f"from them{'' if posts.validation else unscored}."
        )
    if shown := sum(len(rows) for sample, rows in traced.items() if sample.has_suggestions):
        yield f"The annotators of {shown} post(s) saw a model's suggestions, which can flatter its scores."


def _answers(samples: list[Sample], heldout: Rows, codebook: Codebook) -> Iterator[tuple[str, pd.Series]]:
    """Yield by task what the final system answered to today's held-out posts, when it drew these samples."""
    recorded = pd.concat([sample.posts for sample in samples]).drop_duplicates("text").set_index("text")
    texts = identities(heldout.frame["post"])["text"].to_numpy()
    for name, task in codebook.tasks.items():
        if isinstance(task, LabelledTask) and answer_column(name) in recorded:
            given = recorded[answer_column(name)].reindex(texts).fillna("null").map(json.loads)
            cells = [answer if _fits(answer, task) else None for answer in given]
            yield name, pd.Series(cells, heldout.frame.index, object)


def _fits(answer: object, task: LabelledTask) -> bool:
    """Return whether it is an answer to the task as the codebook has it now."""
    labels = [answer] if isinstance(task, ChoiceTask) else answer
    return isinstance(labels, list) and all(
        isinstance(label, str) and label in task.labels for label in labels
    )
