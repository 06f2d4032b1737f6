"""A task's raw shares in some of a corpus's posts, and their correction wherever it is found to apply."""

from dataclasses import replace

import numpy as np
import pandas as pd

from riskfold.analysis.bootstrap import Estimate
from riskfold.analysis.prevalence.correction import Correction, NoCorrection, Prevalence
from riskfold.analysis.prevalence.covariates import TextCovariates
from riskfold.analysis.prevalence.shift import Gaps, ShiftTest
from riskfold.combine.combiners import stack_members
from riskfold.core.codebook import ChoiceTask, LabelledTask
from riskfold.plan.plan import Plan
from riskfold.plan.pooling import pool, read_folds
from riskfold.predict.final_system import FinalSystem
from riskfold.run.jobs.corpus.counts import (
    AnsweredBy,
    answered_column,
    covariate_columns,
    has_labels,
    label_column,
    task_covariates,
)

# Users are resampled in this many random groups, which vary as the users do, in far less memory.
USER_GROUPS = 512


def _held_out_table(plan: Plan, final: FinalSystem, task: str) -> pd.DataFrame:
    if (combiner := final.combiners.get(task)) and combiner.picks_one:
        members = {member: read_folds(plan, member, "heldout", task) for member in combiner.members}
        return combiner.out_of_fold(stack_members(members), plan.posts("heldout")[task])
    return pool(plan, plan.study.final[task], "heldout", task, read_folds)[0]


class TaskCorrection:
    """A choice's labels are corrected and tested together, and each of a checklist's on its own."""

    def __init__(self, plan: Plan, final: FinalSystem, name: str, task: LabelledTask) -> None:
        self._name, self._task, posts = name, task, plan.posts("heldout")
        self._is_refitted = any(
            plan.lineup.is_refitted(system.name) for system in final.systems if name in final.tasks_of(system)
        )
        table = _held_out_table(plan, final, name)
        # By the very rule that answers the corpus: a threshold that other folds chose has other error rates.
        answers = final.rules[name].apply_alone(table)
        gold, given = has_labels(posts[name], task).align(has_labels(answers, task), "inner", axis=0)
        of_texts = TextCovariates(posts["post"]).of(posts["post"])
        covariates = task_covariates(name, task, table, of_texts.loc[gold.index])
        groups = posts.loc[gold.index, "user"].to_numpy(dtype=int) % USER_GROUPS
        self.labelled_posts = len(gold)
        self._label_sets = (
            [list(task.labels)] if isinstance(task, ChoiceTask) else [[label] for label in task.labels]
        )
        self._methods: list[tuple[Correction, ShiftTest]] = []
        for labels in self._label_sets:
            true, answered = (self._classes(has[labels].to_numpy(dtype=int), 1) for has in (gold, given))
            seen = covariates[covariate_columns(name, labels, covariates.columns)].to_numpy(dtype=float)
            confusion = np.zeros((USER_GROUPS, true.shape[1], true.shape[1]))
            by_label = np.zeros((USER_GROUPS, true.shape[1], seen.shape[1]))
            np.add.at(confusion, (groups, answered.argmax(axis=1), true.argmax(axis=1)), 1)
            np.add.at(by_label, (groups, true.argmax(axis=1)), seen)
            self._methods.append(
                (Correction(confusion, plan.study.intervals), ShiftTest(confusion, by_label))
            )

    def _classes(self, counts: np.ndarray, posts: np.ndarray | int) -> np.ndarray:
        """Turn counts of [rows, labels] into counts of [rows, classes that exclude each other]."""
        if isinstance(self._task, ChoiceTask):
            return counts
        return np.column_stack([counts[:, 0], posts - counts[:, 0]])

    def _answers(self, counts: pd.DataFrame, labels: list[str], by: AnsweredBy) -> np.ndarray:
        of_labels = counts[[label_column(self._name, label, by) for label in labels]].to_numpy()
        return self._classes(of_labels, counts[answered_column(self._name, by)].to_numpy())

    def _gaps(self, test: ShiftTest, counts: pd.DataFrame, labels: list[str]) -> Gaps:
        covariates = counts[covariate_columns(self._name, labels, counts.columns)].to_numpy(dtype=float)
        return test.gaps(self._answers(counts, labels, "one fold"), covariates)

    def _corrected(
        self,
        correction: Correction,
        test: ShiftTest,
        labels: list[str],
        period: pd.DataFrame,
        corpus: pd.DataFrame,
    ) -> list[Estimate | NoCorrection]:
        # The folds together err otherwise than the single models whose errors were measured.
        single = correction.prevalence(self._answers(period, labels, "one fold"))
        corrected, gaps = [share.corrected for share in single], self._gaps(test, period, labels)
        if (
            gaps.is_shifted
            or gaps.may_share(self._gaps(test, corpus, labels))
            or NoCorrection.OUT_OF_RANGE in corrected
        ):
            return [share if isinstance(share, NoCorrection) else NoCorrection.SHIFTED for share in corrected]
        return corrected

    def prevalence(self, period: pd.DataFrame, corpus: pd.DataFrame) -> dict[str, Prevalence]:
        """Estimate each label's share in a period. Both tables have a row for each group of users."""
        shares = {}
        for labels, (correction, test) in zip(self._label_sets, self._methods, strict=True):
            raw = correction.prevalence(self._answers(period, labels, "all folds"))
            corrected = (
                [NoCorrection.REFITTED] * len(raw)
                if self._is_refitted
                else self._corrected(correction, test, labels, period, corpus)
            )
            # A checklist's label has a second class, its absence.
            for label, share, estimate in zip(labels, raw, corrected, strict=False):
                shares[label] = replace(share, corrected=estimate)
        return shares
