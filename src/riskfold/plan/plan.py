"""All that a job may read: the systems' plan, and the jobs that follow from their predictions."""

import json
import os
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from riskfold import __version__
from riskfold.core.digests import OWN_FILE
from riskfold.core.errors import Refusal
from riskfold.core.metrics import METRICS
from riskfold.core.predictions import Split, split_of_test
from riskfold.core.storage import REMEDY, digest
from riskfold.plan.system_plan import SystemPlan
from riskfold.store.folder import PLAN_KEY
from riskfold.store.job import Job
from riskfold.study.releases import EARLIER_RELEASES

PLAN_VARIABLE = "RISKFOLD_PLAN"


class Plan(SystemPlan):
    """A study as one run of the workflow has frozen it, with every job that it has."""

    @classmethod
    def from_environment(cls) -> "Plan":
        """Load the plan that the workflow stored for its jobs."""
        path = Path(os.environ.get(PLAN_VARIABLE, ""))
        if not path.is_file():
            raise Refusal("There is no stored plan. Jobs are started by snakemake, without --no-hooks.")
        try:
            stored = json.loads(path.read_bytes())
        except ValueError:
            raise Refusal(f"{path} is damaged. {REMEDY}") from None
        if stored["riskfold"] != __version__:
            raise Refusal(
                f"This run was planned by riskfold {stored['riskfold']}, but its job has {__version__}. "
                "Start the workflow again, with one version in every environment."
            )
        plan = cls.parse(stored[PLAN_KEY], "The stored plan")
        if stored.get("checksum") != digest(stored[PLAN_KEY]):
            raise Refusal(f"{path} is damaged. {REMEDY}")
        return plan

    def as_config(self) -> dict[str, Any]:
        # Training overrides hold only the keys that the user wrote.
        keys = self.model_dump(mode="json", exclude_unset=True)
        return {"riskfold": __version__, PLAN_KEY: keys, "checksum": digest(keys)}

    @cached_property
    def path(self) -> Path:
        # The order of labels and systems matters, and digest() alone would sort it away.
        return self.folder.plan(digest(self.model_dump_json(exclude_unset=True)))

    @property
    def own_files(self) -> dict[str, str]:
        """The stored table of each system that is also scored against its answer file's own labels."""
        return {name: tables[OWN_FILE] for name, tables in self.data.answers.items() if OWN_FILE in tables}

    def heldout_tables(self) -> list[Job]:
        tasks_of = self.lineup.tasks_of
        return [self.pool_job(name, "heldout", task) for name in tasks_of for task in tasks_of[name]]

    def final_tables(self, splits: Iterable[Split]) -> list[Job]:
        return [
            self.pool_job(name, split, task) for split in splits for task, name in self.study.final.items()
        ]

    def new_post_tables(self) -> list[Job]:
        """List the pooled tables of the unlabelled posts, the test sets and the reference posts."""
        jobs = self.final_tables(["unlabelled"]) if self.study.unlabelled else []
        for test in self.study.test_sets:
            jobs += [
                self.pool_job(name, split_of_test(test), task)
                for name, task in self.lineup.tested_pairs(test)
            ]
        return jobs + [job for pair in self.lineup.matched_to_refit for job in self.reference_tables(*pair)]

    def _rule_tables(self, splits: Iterable[Split]) -> list[Job]:
        """Return the final system's tables for the tasks whose rule is fitted."""
        fitted = {
            task: name for task, name in self.study.final.items() if self.lineup.needs_out_of_fold(task)
        }
        jobs = [self.pool_job(name, split, task) for split in splits for task, name in fitted.items()]
        return jobs + [
            job for task, name in self.study.final.items() for job in self.reference_tables(name, task)
        ]

    def submission_tables(self) -> list[Job]:
        return self.final_tables(["unlabelled"]) + self._rule_tables(["heldout"])

    def _downstream_job(self, tables: list[Job], output: Path, **settings: Any) -> Job:
        shared: dict[str, Any] = {
            "riskfold": self.release,
            "tables": [job.digest for job in tables],
            "labelled": self.data.labelled,
            "codebook": digest(self.codebook.without_statements().model_dump_json()),
            "decisions": self.study.decisions.model_dump(),
            "final": self.study.final,
        }
        if self.study.refit:
            shared["refit"] = True
        main_metrics = (METRICS[task.metric] for task in self.codebook.tasks.values())
        if self.study.decisions.tasks or any(metric.needs_high_risk for metric in main_metrics):
            shared["high_risk"] = self.study.tables.high_risk
        return Job(shared | settings, output, inputs=tables)

    def metrics_job(self) -> Job:
        settings: dict[str, Any] = {
            "names": list(self.lineup.tasks_of),
            "notes": self.notes,
            "own_files": self.own_files,
        }
        settings |= {"intervals": self.study.intervals.model_dump(), "seeds": self.lineup.seed_groups}
        if self.study.tables.high_risk and self.release not in EARLIER_RELEASES:
            settings["high_risk"] = self.study.tables.high_risk
        return self._downstream_job(self.heldout_tables(), self.folder.metrics, **settings)

    def tables_job(self) -> Job:
        metrics = self.metrics_job()
        settings = {
            "metrics": metrics.digest,
            "cells": [
                [self.lineup.grid_rows[name], system.entry.mix]
                for name, system in self.lineup.all_systems.items()
            ],
            "rows": [[name, tasks] for name, tasks in self.lineup.all_tasks_of.items()],
        }
        shown = self.study.model_dump_json(include={"tables", "comparisons", "published"})
        # A row of the ablation changes the keys that it spells out, even to their defaults.
        spelt_out = [row.model_dump_json(exclude_unset=True) for row in self.study.tables.ablation.values()]
        settings["shown"] = digest([shown, spelt_out])
        return Job(settings, self.folder.tables_record, inputs=[metrics, *metrics.inputs])

    def report_job(self) -> Job:
        tables = self.tables_job()
        settings: dict[str, Any] = {"study": self.study.study, "shown": tables.digest}
        settings["data"] = digest(self.data.model_dump())
        if self.study.test_sets:
            settings["tested"] = [
                list(map(self.lineup.tested_pairs, self.study.test_sets)),
                self.study.predict.min_posts,
            ]
        job = self._downstream_job(self.new_post_tables(), self.folder.report_record, **settings)
        readings = [reading for _, reading in self.batches_by_digest.values()]
        return replace(job, inputs=[*tables.inputs, *job.inputs, *readings])

    def errors_job(self) -> Job:
        settings: dict[str, Any] = {"study": self.study.study, "names": list(self.lineup.tasks_of)}
        if self.study.tables.high_risk:
            settings["high_risk"] = self.study.tables.high_risk
        job = self._downstream_job(self.heldout_tables(), self.folder.errors_record, **settings)
        return replace(job, files=[self.folder.doubtful_labels])

    def predictor_inputs(self) -> list[Job]:
        """Return the final system's models, and the tables that its rules and combiners are fitted to."""
        names = filter(self.lineup.in_final, self.lineup.systems)
        jobs = [job for name in names for job in self.final_sources(name)]
        for task, name in self.study.final.items():
            if (combiner := self.lineup.combiner(name, task)) and combiner.learns:
                jobs += self.pool_inputs(name, "heldout", task)
        return jobs + self._rule_tables(["heldout", "unlabelled"] if self.study.unlabelled else ["heldout"])

    def predictor_job(self) -> Job:
        settings = self.study.predict.model_dump() | {"system": self.final_digest()}
        return self._downstream_job(self.predictor_inputs(), self.folder.predictor, **settings)

    def submission_job(self) -> Job:
        return self._downstream_job(
            self.submission_tables(), self.folder.thresholds, posts=self.data.unlabelled
        )

    def final_digest(self) -> str:
        """Return the digest of what decides the final system's answers, whichever posts it is given."""
        return self._downstream_job(self.final_tables(["heldout"]), self.folder.thresholds).digest

    @property
    def notes(self) -> list[str]:
        """What every published table carries."""
        return [note for note in (self.study.notice, *self.data.remarks) if note]
