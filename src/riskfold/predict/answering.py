"""A final system at work: posts in, prediction tables out, and then the columns that `predict` writes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from riskfold.combine.combiners import stack_members
from riskfold.combine.histories import combine_with_histories
from riskfold.combine.matching import one_fold
from riskfold.core.errors import Refusal
from riskfold.core.timelines import Timelines
from riskfold.data.cells.offsets import stored_text
from riskfold.predict.final_system import FinalSystem, join_folds
from riskfold.predict.output import NO_USERS, PredictedPosts, Users
from riskfold.study.high_risk import high_risk_labels
from riskfold.systems.base import System
from riskfold.systems.top_words import top_words
from riskfold.systems.workspace import LastModel, Posts, Scorer

# Told the share of a batch's work that is done.
OnProgress = Callable[[float], None]
# Prediction tables of all folds, by system and task.
Tables = Mapping[tuple[str, str], pd.DataFrame]


@dataclass(frozen=True)
class Scores:
    """What a final system makes of some posts, before anything is decided."""

    # Per task, in the codebook's order: the prediction table of its final system or ensemble.
    tables: dict[str, pd.DataFrame]
    # Per system on a backbone: the ids of the posts of which it read only the start.
    cut: dict[str, set[str]]


class FinalScorer:
    """Scores batch after batch. What is loaded or fitted for one batch serves the next."""

    def __init__(self, final: FinalSystem, device: str | None, replies: Path | None) -> None:
        self._final, self._device, self._replies = final, device, replies
        self._base_models = {system.name: final.base_models(system) for system in final.systems}
        self._last_model = LastModel()
        # By system and fold. Those on a backbone take turns with one model, and so cannot stay open.
        self._kept_open: dict[tuple[str, int], Scorer] = {}
        if replies and any(system.host for system in final.systems):
            replies.mkdir(mode=0o700, parents=True, exist_ok=True)
        if any(self._base_models.values()):
            from transformers.utils.logging import disable_progress_bar

            # That of loading weights would break into ours.
            disable_progress_bar()

    def score(
        self, texts: Posts, on_progress: OnProgress = lambda share: None, timelines: Timelines = ()
    ) -> Scores:
        """Score these texts, which are as their file has them."""
        final, posts = self._final, {row_id: stored_text(texts[row_id]) for row_id in sorted(texts)}
        passes = sum(len(final.folds_of(system)) * len(final.tasks_of(system)) for system in final.systems)
        total, done, passes_done = len(posts) * passes, 0, 0

        def advance(count: int) -> None:
            nonlocal done
            done += count
            on_progress(min(done / total, 1))

        tables: dict[tuple[str, str], pd.DataFrame] = {}
        cut: dict[str, set[str]] = {system.name: set() for system in final.systems if system.backbone}
        for system in final.systems:
            asked = {row_id: posts[row_id] for row_id in posts_for(final, system.name, tables, posts)}
            tasks, folds, of_folds = final.tasks_of(system), final.folds_of(system), []
            for fold in folds if asked else []:
                scorer = self._open(system, fold, advance)
                of_folds.append(scorer.score(tasks, asked, "unlabelled", timelines))
                if system.backbone and fold == folds[0]:
                    cut[system.name] = {row_id for row_id, post in asked.items() if scorer.is_cut(post)}
                # Or it would keep its model in memory while the next one loads.
                del scorer
                passes_done += len(tasks)
                advance(passes_done * len(posts) - done)
            for task in tasks if asked else []:
                tables[system.name, task] = join_folds([scored[task] for scored in of_folds], final.folds)
        return Scores(combine(final, tables, posts), cut)

    def add_quotes(self, predicted: PredictedPosts, texts: Posts) -> None:
        """Add for each label that a post was given the sentence that most supports it."""
        for task, system in quoting_systems(self._final).items():
            scorer = self._open(system, self._final.folds_of(system)[0], lambda count: None)
            for label in system.labels(task):
                posts = {row_id: stored_text(texts[row_id]) for row_id in predicted.given(task, label)}
                if (quotes := scorer.quotes(task, label, posts)) is not None:
                    predicted.add_quotes(task, label, quotes)

    def add_words(self, predicted: PredictedPosts, texts: Posts) -> None:
        """Add the words that weighed most for each predicted label, averaged over the folds' models."""
        final, systems = self._final, word_weighing_systems(self._final)
        scorers = {
            task: [self._open(system, fold, lambda count: None) for fold in final.folds_of(system)]
            for task, system in systems.items()
        }
        given = {task: predicted.presence(task, system.labels(task)) for task, system in systems.items()}
        posts = {row_id: stored_text(text) for row_id, text in texts.items()}
        for task, words in top_words(scorers, posts, given).items():
            predicted.add_words(task, final.labelled_tasks[task], words, systems[task].name)

    def _open(self, system: System, fold: int, advance: Callable[[int], None]) -> Scorer:
        if scorer := self._kept_open.get((system.name, fold)):
            return scorer
        work = self._final.workspace(system, fold, self._base_models[system.name])
        work = replace(work, replies=self._replies or work.replies, device=self._device)
        if system.backbone:
            return self._final.open(system, replace(work, last_model=self._last_model, advance=advance))
        return self._kept_open.setdefault((system.name, fold), self._final.open(system, work))


def quoting_systems(final: FinalSystem) -> dict[str, System]:
    """Return for each choice and checklist its first system that can quote, and refuse if none can."""
    if not (found := _first_system_by_task(final, lambda system: system.traits.reads_once)):
        raise Refusal(
            "Only a probe can quote for a post's label, and the final system has none for its labels."
        )
    return found


def word_weighing_systems(final: FinalSystem) -> dict[str, System]:
    """Return for each choice and checklist its first system that weighs words, and refuse if none does."""
    if found := _first_system_by_task(final, lambda system: system.traits.weighs_words):
        return found
    if any(system.traits.weighs_words for system in final.systems):
        raise Refusal(
            "Word weights explain the label of a post, but the final system uses TF-IDF only to label users."
        )
    names = ", ".join(system.name for system in final.systems)
    raise Refusal(
        "Only a TF-IDF system can show the words behind a prediction, and the final system has none. "
        f"It uses {names}. Predict without the explanation, or put a TF-IDF system in the study's `final`."
    )


def _first_system_by_task(final: FinalSystem, is_able: Callable[[System], bool]) -> dict[str, System]:
    """Return the first able system of each choice and checklist that labels posts."""
    found: dict[str, System] = {}
    for system in filter(is_able, final.systems):
        for task in final.tasks_of(system):
            if system.labels(task) and task not in final.user_tasks:
                found.setdefault(task, system)
    return found


def posts_for(final: FinalSystem, system: str, tables: Tables, texts: Posts) -> list[str]:
    """Return the ids of the posts that a system must score: all, or those that a cascade passes on to it."""
    if not (task := final.lineup.passed_on_to.get(system)):
        return list(texts)
    cascade = final.cascades[task].with_texts(texts)
    return cascade.passed_on(stack_members({member: tables[member, task] for member in cascade.members[:-1]}))


def combine(final: FinalSystem, tables: Tables, texts: Posts) -> dict[str, pd.DataFrame]:
    """Return each task's final prediction table. A system to which no post was passed on has no table."""
    combined = {}
    for task in filter(final.study.final.__contains__, final.codebook.tasks):
        if combiner := final.combiners.get(task):
            members = {
                member: tables[member, task]
                for member in combiner.used_members
                if (member, task) in tables or member not in final.lineup.passed_on_to
            }
            combined[task] = combine_with_histories(combiner.with_texts(texts), stack_members(members))
        else:
            combined[task] = tables[final.study.final[task], task]
    return combined


def check_systems(final: FinalSystem, *, allow_sending_posts: bool) -> None:
    """Refuse a final system that cannot answer new posts, before any model loads."""
    final.require_usable()
    for system in final.systems:
        if system.host is not None:
            host = final.study.hosts[system.host]
            # The study's consent was given for the study's posts.
            if not host.is_local and not allow_sending_posts:
                raise Refusal(
                    f"{system.name} would send these posts to {host.url}. "
                    "Add --allow-sending-posts only if their terms allow that."
                )
        system.check_ready()


def decide(
    final: FinalSystem,
    scores: Scores,
    texts: Posts,
    file_rows: Sequence[int] = (),
    *,
    together: bool = False,
    users: Users = NO_USERS,
) -> PredictedPosts:
    """Turn scores into answers. Each post is decided alone, or else `together` as in the submission."""
    predicted = PredictedPosts(texts, list(file_rows), users, final.codebook.are_of_users(scores.tables))
    for task, table in scores.tables.items():
        rule = final.rules[task]
        if source := final.lineup.level_source(final.study.final[task], task):
            level_rule, levels = final.rules[source[1]], scores.tables[source[1]]
            apply = level_rule.apply if together else level_rule.apply_alone
            rule = rule.with_levels(answered=apply(level_rule.rows_to_read(levels, texts)))
        predicted.add(task, table, rule, over_a_file=together)
        if cascade := final.cascades.get(task):
            predicted.add_answerers(task, table, cascade)
        of_cases = predicted.texts_of(rule.task)
        if calibrator := final.calibrators.get(task):
            predicted.add_calibrated(task, one_fold(table, of_cases), calibrator)
        if task in final.doubt_cutoffs:
            predicted.add_deferred(task, one_fold(table, of_cases), rule.task, final.doubt_cutoffs[task])
    if not final.study.has_labels:
        for task, table in scores.tables.items():
            if labels := high_risk_labels(final.study, task, final.codebook.tasks[task]):
                predicted.add_high_risk(task, table, final.codebook.tasks[task], labels)
        predicted.mark_unvalidated()
    if scores.cut:
        predicted.add_cut(scores.cut)
    return predicted
