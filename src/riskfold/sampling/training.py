"""A round for training: a random part, on which the study is scored, and the posts that teach most."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np
import pandas as pd

from riskfold.analysis.heldout import HeldOut
from riskfold.combine.average import average_folds
from riskfold.core.digests import TRAINING
from riskfold.core.errors import Refusal
from riskfold.core.tally import label_matrix
from riskfold.data.cells.record import user_key
from riskfold.data.corpus.matching import identities
from riskfold.data.splits.unscored import is_chosen
from riskfold.data.tools.reddit import is_placeholder
from riskfold.plan.pooling import pool, read_folds
from riskfold.predict.answering import check_systems
from riskfold.report.wording import has_users
from riskfold.run.final_system import StoredFinalSystem
from riskfold.run.jobs.final import fit_to_folds
from riskfold.sampling.candidates import Candidates, place_of, read_candidates
from riskfold.sampling.picking import pick, teaching_value
from riskfold.sampling.request import Drawn, Request
from riskfold.sampling.scoring import score_candidates
from riskfold.store.samples import (
    ANY_FOLD,
    IS_CANDIDATE,
    IS_RANDOM,
    IS_SENT,
    Sample,
    answer_column,
    stored_samples,
)
from riskfold.study.high_risk import high_risk_labels

RANDOM_SHARE = 1 / 3


def draw_for_training(final: StoredFinalSystem, request: Request) -> Drawn:
    plan, tasks = final.plan, final.labelled_tasks
    check_systems(final, allow_sending_posts=request.allow_sending_posts)
    earlier = [sample for sample in stored_samples(plan.folder) if sample.purpose == "training"]
    watched = {text for sample in earlier for text in sample.posts["text"]}
    candidates, labelled = read_candidates(plan, request, watched), plan.stored_posts(TRAINING)
    posts, count = candidates.posts, min(request.count, len(candidates.posts))
    tables = score_candidates(final, posts["post"], request.device)

    # A validation part is scored in place of the labelled posts.
    random = 0 if plan.study.validation else math.ceil(RANDOM_SHARE * count)
    random = count if count == len(posts) or not tasks else random
    chosen = _choose(final, tables, posts, labelled, random, count)
    row_ids = posts.index[:random].append(chosen)
    answers = {task: _answers_by_fold(final, task, tables[task]) for task in tasks}
    reached = _reached(earlier, candidates, labelled, posts["place"].iloc[:random], request.seed)
    record = pd.concat(
        [
            _record(posts["post"], answers, posts.index[:random]).assign(
                **{IS_CANDIDATE: True, IS_SENT: posts.index.isin(row_ids)}
            ),
            _record(plan.posts("heldout")["post"], _out_of_fold(final), reached).assign(
                **{IS_CANDIDATE: False, IS_SENT: False}
            ),
        ],
        ignore_index=True,
    )
    sample = Sample.new(
        plan.folder,
        record,
        purpose="training",
        labelled=len(labelled),
        source=[plan.final_digest()],
        has_suggestions=request.suggestions,
    )
    notes = [*candidates.notes, *_warnings(posts, labelled, row_ids, earlier, sample)]
    if count < request.count:
        notes.append(f"Only {count} post(s) were left to draw.")
    if random:
        notes.append(
            f"The model chose {len(chosen)} post(s). The other {random} are random, and will be scored."
        )
    # Shuffled, so that an annotator cannot tell the two parts apart, and one who stops early has done both.
    shuffled = posts.loc[row_ids].sample(frac=1, random_state=request.seed).drop(columns=["text", "place"])
    asked = [task for task in plan.codebook.tasks if task in plan.lineup.tasks or task in labelled]
    shown = tasks if request.suggestions else {}
    suggestions = {task: _suggestions(final, task, tables[task], posts["post"]) for task in shown}
    return Drawn(shuffled, asked, notes, sample, suggestions)


def _choose(
    final: StoredFinalSystem,
    tables: Mapping[str, pd.DataFrame],
    posts: pd.DataFrame,
    labelled: pd.DataFrame,
    random: int,
    count: int,
) -> pd.Index:
    """Return the ids of the posts that fill the round, after the first `random` ones."""
    rest, wanted = posts.iloc[random:], count - random
    if not wanted:
        return rest.index[:0]
    # A stock phrase teaches nothing a second time.
    known = [*identities(labelled["post"])["text"], *posts["text"].iloc[:random]]
    is_repeat = rest["text"].isin(known) | rest["text"].duplicated()
    rest = rest[~is_repeat] if (~is_repeat).sum() >= wanted else rest
    value = np.zeros(len(rest))
    for name, task in final.labelled_tasks.items():
        probabilities = average_folds(tables[name], task.labels).loc[rest.index].to_numpy(dtype=float)
        counts = label_matrix(task, labelled.get(name, pd.Series()).dropna()).sum(axis=0)
        high_risk = high_risk_labels(final.study, name, final.codebook.tasks[name])
        value += task.weight * teaching_value(task, probabilities, counts, high_risk)
    names = rest.get("user", pd.Series("", rest.index))
    keys = [user_key(name) if name and not is_placeholder(name) else (key,) for key, name in names.items()]
    return rest.index[pick(value, list(rest["post"]), pd.factorize(pd.Series(keys))[0], wanted)]


def _reached(
    earlier: list[Sample], candidates: Candidates, labelled: pd.DataFrame, random: pd.Series, seed: int
) -> pd.Index:
    """Return the ids of chosen posts that the random part, with these places, would have had to draw.

    They count as random from now on. Otherwise each random part would lack the hard posts of earlier rounds.
    """
    of_this_file = set[str]()
    for sample in earlier:
        unsent = sample.posts["text"][sample.posts[IS_CANDIDATE] & ~sample.posts[IS_SENT]]
        # Users also take the labelled posts out of their file.
        is_same_file = unsent.isin(candidates.watched).sum() > len(unsent) / 2
        of_this_file.update(
            text for text in sample.sent["text"] if is_same_file or text in candidates.watched
        )
    chosen = identities(labelled["post"][is_chosen(labelled)])
    last = max(random, default="")
    pairs = chosen[chosen["text"].isin(of_this_file)].itertuples(index=False)
    return pd.Index([row_id for row_id, text in pairs if place_of(seed, row_id, text) <= last])


def _answers_by_fold(final: StoredFinalSystem, task: str, table: pd.DataFrame) -> pd.DataFrame:
    """Return [candidates, folds] of answers. Only the fold that a post joins has not learnt from its user."""
    rule = final.rules[task]
    if not final.study.has_labels:
        return rule.apply(table).to_frame(ANY_FOLD)
    # Its one model is scored on a validation part, or has learnt from every user.
    if final.study.has_one_model:
        return pd.DataFrame()
    if rule.learns:
        with suppress(Refusal):
            rule = fit_to_folds(final.plan, final.study.final[task], task)[0]
    return pd.DataFrame({str(fold): rule.apply(rows) for fold, rows in table.groupby("fold")})


def _suggestions(final: StoredFinalSystem, task: str, table: pd.DataFrame, posts: pd.Series) -> pd.Series:
    rule = final.rules[task]
    return rule.apply_alone(rule.rows_to_read(table, posts))


def _out_of_fold(final: StoredFinalSystem) -> dict[str, pd.DataFrame]:
    """Return the final system's answers to the held-out posts, or none if the run has not made them."""
    plan, tasks = final.plan, {task: final.study.final[task] for task in final.labelled_tasks}
    with suppress(Refusal):
        if plan.study.has_labels:
            pairs = {
                (part, task) for task, name in tasks.items() for part in (name, *plan.lineup.members(name))
            }
            tables = {(name, task): pool(plan, name, "heldout", task, read_folds)[0] for name, task in pairs}
            heldout = HeldOut(tables, plan.posts("heldout"), plan.study, plan.codebook)
            folds = heldout.posts["fold"].map(lambda fold: ANY_FOLD if plan.study.validation else str(fold))
            return {
                task: heldout.answers(name, task)
                .to_frame("answer")
                .join(folds)
                .pivot(columns="fold", values="answer")
                for task, name in tasks.items()
            }
    return {}


def _record(posts: pd.Series, answers: Mapping[str, pd.DataFrame], random: pd.Index) -> pd.DataFrame:
    columns: dict[str, object] = {IS_RANDOM: posts.index.isin(random)}
    for task, given in answers.items():
        rows = given.reindex(posts.index).to_dict("index").values()
        known = (
            {fold: answer for fold, answer in row.items() if isinstance(answer, str | list)} for row in rows
        )
        columns[answer_column(task)] = list(map(json.dumps, known)) or "{}"
    return identities(posts).assign(**columns)


def _warnings(
    posts: pd.DataFrame, labelled: pd.DataFrame, row_ids: pd.Index, earlier: list[Sample], sample: Sample
) -> Iterator[str]:
    if "user" not in posts and "user" in labelled and has_users(labelled["user"]):
        yield "Warning: the file has no user column, so a known user's posts can land in another fold."
    waiting = {
        text
        for other in earlier
        if other.name != sample.name and other.source == sample.source
        for text in other.sent["text"]
    }
    if again := int(posts["text"][row_ids].isin(waiting).sum()):
        yield (
            f"{again} of these posts were also in an earlier sample. If they have been annotated, list that "
            "file under labelled, run the workflow, and draw again."
        )
