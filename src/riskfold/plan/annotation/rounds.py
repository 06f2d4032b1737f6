"""The rounds in which a study's posts were annotated. Those that a model chose are not scored."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from riskfold.core.codebook import ChoiceTask, Codebook, LabelledTask
from riskfold.core.digests import Round, Rounds
from riskfold.core.errors import Refusal
from riskfold.data.corpus.matching import NO_MATCH, identities, match_posts
from riskfold.data.corpus.rows import SAMPLE_ROLE, sample_names
from riskfold.data.splits.unscored import CHOSEN, is_chosen, with_flag
from riskfold.plan.frozen import FrozenTables
from riskfold.plan.study_posts import StudyPosts
from riskfold.store.folder import ResultsFolder
from riskfold.store.samples import (
    ANY_FOLD,
    IS_CANDIDATE,
    IS_RANDOM,
    RECOGNISED_SHARE,
    Sample,
    Traced,
    answer_column,
    require_recorded,
    stored_samples,
    trace,
)

# With fewer of its labelled posts in the same fold as then, a round's folds are not today's.
SAME_FOLDS_SHARE = 0.9


def with_chosen_posts(posts: StudyPosts, folder: ResultsFolder) -> tuple[StudyPosts, Traced]:
    """Flag the labelled posts that a model chose, and find the samples that posts came from."""
    samples, labelled = stored_samples(folder), posts.labelled
    _refuse_drawn_evaluation_sets(posts, samples)
    names = sample_names(labelled.frame)
    require_recorded(names, samples, folder, "labelled")
    frame = labelled.frame.drop(columns=SAMPLE_ROLE, errors="ignore")
    traced = trace(known := identities(frame["post"]), names, samples) if samples else {}
    chosen = _chosen(traced, known) if traced else frame.index[:0]
    flagged = replace(labelled, frame=with_flag(frame, CHOSEN, chosen))
    return replace(
        posts, labelled=flagged, remarks=[*posts.remarks, *_remarks(traced, chosen, posts)]
    ), traced


def rounds_of(
    traced: Traced, labelled: pd.DataFrame, heldout: pd.DataFrame, codebook: Codebook, frozen: FrozenTables
) -> Rounds | None:
    """Describe the rounds, if there were any. Samples that one model drew are one round."""
    by_model: dict[str, list[Sample]] = {}
    for sample in traced:
        if sample.purpose == "training":
            by_model.setdefault(sample.source[0], []).append(sample)
    rounds, answers = [], dict[str, pd.Series]()
    for number, samples in enumerate(by_model.values()):
        chosen = is_chosen(labelled)[pd.concat([traced[sample] for sample in samples]).index]
        rounds.append(Round(labelled_before=samples[0].labelled, added=len(chosen), chosen=int(chosen.sum())))
        answers |= {
            Rounds.column(task, number): given for task, given in _answers(samples, heldout, codebook)
        }
    return Rounds(rounds=rounds, answers=frozen.add(pd.DataFrame(answers, heldout.index))) if rounds else None


def _refuse_drawn_evaluation_sets(posts: StudyPosts, samples: list[Sample]) -> None:
    tests = {f"the test set {name}": test.rows for name, test in posts.tests.items()}
    drawn = {text for sample in samples for text in sample.sent["text"]}
    for name, rows in {"validation": posts.validation, **tests}.items():
        if not rows:
            continue
        is_named = sample_names(rows.frame).notna().any()
        if is_named or (
            drawn and identities(rows.frame["post"])["text"].isin(drawn).mean() > RECOGNISED_SHARE
        ):
            raise Refusal(
                f"{name}: it has posts that `riskfold sample` drew. A model helped to choose them, so scores "
                "on them would mislead. List their file under labelled."
            )


def _chosen(traced: Traced, known: pd.DataFrame) -> pd.Index:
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


def _remarks(traced: Traced, chosen: pd.Index, posts: StudyPosts) -> Iterator[str]:
    if len(chosen):
        count = len(posts.labelled.frame)
        unscored = f", but scoring and tuning used only the other {count - len(chosen)}"
        yield (
            f"A model chose {len(chosen)} of the {count} labelled posts for annotation. The systems were "
            f"trained on them{'' if posts.validation else unscored}."
        )
    if shown := sum(len(rows) for sample, rows in traced.items() if sample.has_suggestions):
        yield f"The annotators of {shown} post(s) saw a model's suggestions, which can inflate its scores."


def _answers(
    samples: list[Sample], heldout: pd.DataFrame, codebook: Codebook
) -> Iterator[tuple[str, pd.Series]]:
    """Yield by task what each held-out post's fold answered to it when these samples were drawn."""
    recorded = pd.concat([sample.posts for sample in samples])
    texts, folds = identities(heldout["post"])["text"], heldout["fold"].astype(str)
    recorded = recorded[recorded["text"].isin(texts)]
    was_labelled = texts.isin(recorded["text"][~recorded[IS_CANDIDATE]]).to_numpy()
    for name, task in codebook.tasks.items():
        if not (isinstance(task, LabelledTask) and answer_column(name) in recorded):
            continue
        by_fold: dict[str, dict[str, object]] = defaultdict(dict)
        for text, cell in recorded[["text", answer_column(name)]].dropna().to_numpy():
            by_fold[text] |= json.loads(cell)
        given = [
            by_fold[text].get(fold, by_fold[text].get(ANY_FOLD))
            for text, fold in zip(texts, folds, strict=True)
        ]
        answers = pd.Series(
            [answer if _fits(answer, task) else None for answer in given], heldout.index, object
        )
        had_answer = was_labelled & [bool(by_fold[text]) for text in texts]
        if not had_answer.any() or answers[had_answer].notna().mean() >= SAME_FOLDS_SHARE:
            yield name, answers


def _fits(answer: object, task: LabelledTask) -> bool:
    """Return whether it is an answer to the task as the codebook has it now."""
    labels = [answer] if isinstance(task, ChoiceTask) else answer
    return isinstance(labels, list) and all(
        isinstance(label, str) and label in task.labels for label in labels
    )
