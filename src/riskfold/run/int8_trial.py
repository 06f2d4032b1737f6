"""`riskfold export --int8`: the held-out posts are scored again in int8, and both scores are compared."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import pandas as pd

from riskfold.analysis.answered import AnsweredPosts
from riskfold.analysis.bootstrap import Estimate
from riskfold.analysis.heldout import HeldOut
from riskfold.core.errors import Refusal, refuse_if_any
from riskfold.core.metrics import METRICS
from riskfold.core.timelines import timelines_of
from riskfold.llm.progress import Progress
from riskfold.plan.plan import Plan
from riskfold.plan.pooling import fit_combiner, join_heldout, pool, read_folds
from riskfold.plan.references import Reader
from riskfold.run.final_system import StoredFinalSystem
from riskfold.systems.workspace import LastModel

# The most by which int8 may move a task's main score.
TOLERANCE = 0.005
# Held-out prediction tables, by system and task.
Tables = Mapping[tuple[str, str], pd.DataFrame]


@dataclass(frozen=True)
class PairedScore:
    """One metric of one task, on the same posts in both forms."""

    task: str
    metric: str
    exact: float
    in_int8: float
    difference: Estimate


@dataclass(frozen=True)
class Int8Trial:
    """A trial that int8 has passed."""

    systems: list[str]
    scores: list[PairedScore]
    # By task: the limits on misses and the ensembles before them, as fitted to the probabilities in int8.
    rules: dict[str, dict[str, Any]]
    combiners: dict[str, dict[str, Any]]

    def describe(self) -> str:
        """Return a section of the model card."""
        rows = [
            f"| {score.task} | {METRICS[score.metric].title} | {score.exact:.4f} | {score.in_int8:.4f} | "
            f"{score.difference.value:+.4f} [{score.difference.low:+.4f}, {score.difference.high:+.4f}] |"
            for score in self.scores
        ]
        limits = (
            f" The limit on misses of {', '.join(self.rules)} was set again on the probabilities in int8."
        )
        return "\n".join(
            [
                "## Scoring in int8\n",
                f"This bundle computes {', '.join(self.systems)} in 8-bit integers, on a CPU. That is "
                "faster, and not exact. The study's other scores are of the exact model. These are of the "
                f"same held-out posts in both forms, and each task's main score is within {TOLERANCE}."
                f"{limits if self.rules else ''}\n",
                "| task | metric | exact | int8 | difference, with its 95% interval |",
                "|---|---|---|---|---|",
                *rows,
                "",
            ]
        )


def try_int8(final: StoredFinalSystem) -> Int8Trial:
    """Measure the final system in int8, and refuse unless it scores as the study does."""
    plan, study = final.plan, final.study
    systems = [
        system.name
        for system in final.systems
        if system.backbone
        and plan.lineup.pretrained[system.name].has_int8(final.base_models(system)[0].folder)
    ]
    if not (systems and study.has_labels):
        raise Refusal(
            "--int8 needs a final system of the kind `heads`, on a Llama, Mistral, Qwen2 or Qwen3 backbone "
            "with its fast paths on, and labelled posts to measure it on."
        )
    limited = [task for task, rule in final.rules.items() if rule.limits_misses]
    if limited and study.refit:
        raise Refusal(
            "--int8 cannot keep the limit of max_missed with `refit`, whose model has no held-out posts."
        )
    exact = {
        (member, task): read_folds(plan, member, "heldout", task)
        for task, name in study.final.items()
        for member in plan.lineup.members(name)
    }
    in_int8 = exact | {
        key: table for name in systems for key, table in _score_again(final, name, exact).items()
    }
    of_study, of_bundle = _heldout(plan, exact), _AsShipped(plan, exact, in_int8, limited)

    def paired(task: str, metric: str) -> PairedScore:
        before, after = (
            side.scores(study.final[task], task, [metric])[metric] for side in (of_study, of_bundle)
        )
        return PairedScore(task, metric, before.values[0], after.values[0], after.minus(before).estimate())

    main = [paired(task, plan.codebook.tasks[task].metric) for task in study.final]
    refuse_if_any(
        f"In int8, a score moves by more than {TOLERANCE}. Export without --int8",
        [
            f"{METRICS[score.metric].title} of {score.task}, from {score.exact:.4f} to {score.in_int8:.4f}"
            for score in main
            if not abs(score.difference.value) <= TOLERANCE
        ],
    )
    misses = [paired(task, "missed_share") for task in study.final if of_study.high_risk(task)]
    rules, combiners, read = {}, {}, _reader(in_int8)
    for task in limited:
        # Its cutoff lies at one post's probability, so the least change could miss one post too many.
        chosen = of_study.chosen(study.final[task], task)
        if chosen in study.ensembles:
            table, _ = pool(plan, chosen, "heldout", task, read)
            fitted = fit_combiner(plan, chosen, task, read).fitted
            combiners[task] = final.combiners[task].with_chosen_fitted(fitted).fitted
        else:
            table = in_int8[chosen, task]
        rule = final.rules[task].with_users(of_study.posts["user"])
        rules[task] = rule.fit(table, of_study.posts[task]).fitted
    return Int8Trial(systems, [*main, *misses], rules, combiners)


def _score_again(final: StoredFinalSystem, name: str, exact: Tables) -> Tables:
    """Return a system's tables among `exact`, with each post scored in int8 by the fold that held it out."""
    plan, system, last_model = final.plan, final.lineup.systems[name], LastModel()
    tasks, bases, folds = [task for member, task in exact if member == name], final.base_models(system), []
    progress = Progress("fold", len(plan.folds), 0)
    for fold in plan.folds:
        work = replace(final.workspace(system, fold, bases), in_int8=True, last_model=last_model)
        posts = plan.posts_to_answer("heldout", fold)
        folds.append(system.open(work).score(tasks, posts["post"].to_dict(), "heldout", timelines_of(posts)))
        progress.update(len(folds))
    return {(name, task): join_heldout(plan, name, [of_fold[task] for of_fold in folds]) for task in tasks}


def _reader(of_systems: Tables) -> Reader:
    return lambda plan, name, split, task: of_systems[name, task]


def _heldout(plan: Plan, of_systems: Tables) -> HeldOut:
    read = _reader(of_systems)
    ensembles = [(name, task) for task, name in plan.study.final.items() if name in plan.study.ensembles]
    pooled = {(name, task): pool(plan, name, "heldout", task, read)[0] for name, task in ensembles}
    return HeldOut({**of_systems, **pooled}, plan.posts("heldout"), plan.study, plan.codebook)


class _AsShipped(AnsweredPosts):
    """Each fold in int8, answered as a bundle would: by what was fitted to the other folds' exact tables.

    The combiners and rules of the `limited` tasks are fitted to tables in int8.
    """

    def __init__(self, plan: Plan, exact: Tables, in_int8: Tables, limited: list[str]) -> None:
        super().__init__(plan.posts("heldout"), plan.study, plan.codebook)
        self.all_in_int8, self._limited = _heldout(plan, in_int8), limited

        def with_one_fold_in_int8(fold: int) -> HeldOut:
            tables = {
                key: pd.concat([table[table["fold"] != fold], in_int8[key][in_int8[key]["fold"] == fold]])
                for key, table in exact.items()
            }
            return _heldout(plan, {key: table.reset_index(drop=True) for key, table in tables.items()})

        self._of_fold = cache(with_one_fold_in_int8)

    def _joined(self, task: str, ask: Callable[[HeldOut], Any]) -> Any:
        if task in self._limited:
            return ask(self.all_in_int8)
        given = [(ask(self._of_fold(fold)), rows.index) for fold, rows in self.posts.groupby("fold")]
        return pd.concat([answers[answers.index.isin(rows)] for answers, rows in given])

    def answering(self, task: str) -> list[str]:
        return self.all_in_int8.answering(task)

    def answers(self, name: str, task: str) -> pd.Series:
        return self._joined(task, lambda heldout: heldout.answers(name, task))

    def probabilities(self, name: str, task: str) -> pd.DataFrame:
        return self._joined(task, lambda heldout: heldout.probabilities(name, task))

    def alarms(self, name: str, task: str) -> pd.Series | None:
        return (
            self._joined(task, lambda heldout: heldout.alarms(name, task)) if self.has_alarms(task) else None
        )
