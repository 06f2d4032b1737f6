"""A corpus's files, shards and jobs. Planning reads no post.

A file is read once, into a copy. Each system behind the final one scores each shard of that copy. The final
rules then answer the shard from those scores, so that another rule or threshold needs no model. A cascade's
costly member waits for the cheap ones' scores, and scores only the posts that they pass on.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from riskfold import __version__
from riskfold.core import storage
from riskfold.core.checksums import file_checksum, sampled_checksum
from riskfold.core.codebook import Codebook
from riskfold.core.errors import Refusal, refuse_if_any
from riskfold.core.predictions import REFERENCE
from riskfold.core.storage import digest
from riskfold.plan.annotation.corpus_labels import CorpusLabels, read_corpus_labels
from riskfold.plan.plan import Plan
from riskfold.plan.pooling import fit_combiner, read_folds
from riskfold.plan.targets import keeps_frozen_cutoffs
from riskfold.predict.final_system import with_study_columns
from riskfold.store.job import Job
from riskfold.study.corpus import CorpusSettings, matching_files

MAX_SHARDS = 20_000
FILE_PATTERN = r"[0-9a-f]{24}"
SHARD_PATTERN = rf"{FILE_PATTERN}-\d+-of-\d+"
PREVALENCE = "prevalence"


@dataclass(frozen=True)
class CorpusFile:
    """One of the user's files."""

    path: str
    # The digest of its content and of how its posts are read. It may move, and keep its scores.
    key: str
    shard_count: int
    # Of every byte. An earlier release's listing has none.
    checksum: str | None = None

    @property
    def shards(self) -> list["Shard"]:
        return [Shard(self, number) for number in range(1, self.shard_count + 1)]


@dataclass(frozen=True)
class Shard:
    """One of the equal runs of posts into which a file is cut, counted from 1."""

    file: CorpusFile
    number: int

    @property
    def name(self) -> str:
        return f"{self.file.key}-{self.number:05}-of-{self.file.shard_count:05}"

    def positions(self, posts_in_file: int) -> range:
        count = self.file.shard_count
        if posts_in_file < count:
            raise Refusal(
                f"corpus.shard_mb: {self.file.path} has fewer posts than its {count} shards. Raise it."
            )
        return range(posts_in_file * (self.number - 1) // count, posts_in_file * self.number // count)


class CorpusPlan:
    """A study's corpus as one run of the workflow has found it."""

    def __init__(
        self, plan: Plan, files: list[CorpusFile], tasks_of: dict[str, list[str]], labels_digest: str | None
    ) -> None:
        """Take in `tasks_of` each system that scores, with the tasks that the final system needs of it."""
        self._labels_digest = labels_digest
        self.plan, self.settings, self.folder = plan, corpus_settings(plan), plan.folder
        self.files, self.tasks_of = {file.key: file for file in files}, tasks_of
        self.shards = {shard.name: shard for file in files for shard in file.shards}

    @classmethod
    def find(cls, plan: Plan, *, is_estimate: bool = False) -> Self:
        """Find the files, or refuse the corpus. An estimate counts all candidates until one is chosen."""
        settings = corpus_settings(plan)
        tasks_of = _scoring_systems(plan, is_estimate)
        refuse_if_any("The target `corpus` cannot be made", list(_system_problems(plan, tasks_of)))
        files = _find_files(plan, settings)
        if not settings.labelled:
            return cls(plan, files, tasks_of, None)
        labels = read_corpus_labels(plan, [file.key for file in files])
        corpus = cls(plan, files, tasks_of, labels.digest)
        corpus.labels = labels
        return corpus

    @cached_property
    def labels(self) -> CorpusLabels | None:
        """The corpus's labelled sample, if it has one."""
        return CorpusLabels.stored(self.folder, self._labels_digest) if self._labels_digest else None

    @property
    def subgroup_columns(self) -> list[str]:
        """The columns by whose values the labelled sample is divided."""
        by = self.plan.study.tables.by if self.settings.by is None else self.settings.by
        return list(dict.fromkeys(by)) if self.settings.labelled else []

    @property
    def is_answered(self) -> bool:
        return all(self.answer_job(shard).is_done() for shard in self.shards.values())

    def store(self) -> None:
        """Freeze the list of files, so that a file which is added later cannot reach a job that waits."""
        for file in self.files.values():
            storage.write_record(self.folder.corpus_checksum(file.key), file.key, checksum=file.checksum)
        if self.labels:
            self.labels.store(self.folder)
        files = list(map(asdict, self.files.values()))
        storage.write_record(
            self.folder.corpus_listing,
            self.plan.path.stem,
            files=files,
            tasks=self.tasks_of,
            labels=self._labels_digest,
        )

    @classmethod
    def last_stored(cls, plan: Plan) -> Self | None:
        if not (record := storage.read_record(plan.folder.corpus_listing)):
            return None
        return cls(
            plan, [CorpusFile(**file) for file in record["files"]], record["tasks"], record.get("labels")
        )

    @classmethod
    def of_job(cls, plan: Plan) -> Self:
        """Load the corpus as the run that started this job stored it."""
        if not (
            storage.is_current(plan.folder.corpus_listing, plan.path.stem)
            and (found := cls.last_stored(plan))
        ):
            raise Refusal("A later run has taken over the corpus.")
        return found

    def read_job(self, file: CorpusFile) -> Job:
        codebook, columns = reading_of(self.plan)
        settings = {
            "riskfold": __version__,
            "file": [file.key, file.checksum],
            "columns": [codebook.columns.model_dump(), columns, self.settings.date_column],
            "drop_bad_rows": self.settings.drop_bad_rows,
            "subgroups": self.subgroup_columns,
        }
        return Job(settings, self.folder.corpus_read(file.key), name=f"corpus/read/{file.key}")

    def score_job(self, name: str, shard: Shard) -> Job:
        settings = {"shard": shard.name, "model": self._models[name], "tasks": self.tasks_of[name]}
        inputs = self.plan.final_sources(name)
        if name in self._passing_on:
            settings["passed_on"], fitted_to = self._passing_on[name]
            inputs = [*inputs, *fitted_to]
        return Job(
            settings,
            self.folder.corpus_scored(name, shard.name),
            name=f"corpus/score/{name}/{shard.name}",
            inputs=inputs,
            system=self.plan.lineup.systems[name],
            folder=self.folder,
        )

    @cached_property
    def _models(self) -> dict[str, str]:
        return {name: self._model(name) for name in self.tasks_of}

    def _model(self, name: str) -> str:
        """Return the digest of what decides a system's scores, whichever posts it is given."""
        split = "unlabelled" if self.plan.lineup.is_refitted(name) else "heldout"
        jobs = self.plan.prediction_jobs(name, split)
        return digest([[job.settings | {"posts": None}, job.model_content] for job in jobs])

    def cheap_members(self, name: str) -> list[str]:
        """Return the systems whose scores say which posts this one gets. Only a costly member has any."""
        task = self.plan.lineup.passed_on_to.get(name)
        return self.plan.lineup.members(self.plan.study.final[task])[:-1] if task else []

    @cached_property
    def _passing_on(self) -> dict[str, tuple[str, list[Job]]]:
        """Per costly member: the digest of what decides which posts it gets, and the jobs behind that.

        Not the predictor's: every upgrade and every new rule changes that, and must not cost a GPU job.
        """
        plan, found = self.plan, {}
        for name, task in plan.lineup.passed_on_to.items():
            cascade, cheap = plan.lineup.combiner(plan.study.final[task], task), self.cheap_members(name)
            assert cascade
            jobs = [job for member in cascade.members for job in plan.prediction_jobs(member, "heldout")]
            for member in cheap:
                jobs += plan.final_sources(member)
                if plan.lineup.is_refitted(member):
                    jobs += plan.prediction_jobs(member, REFERENCE)
            labels = [[fold.rows, (fold.validation or fold.training)[task]] for fold in plan.data.folds]
            models = list(map(self._model, cheap))
            found[name] = (
                digest([cascade.result_settings(), labels, models, [job.digest for job in jobs]]),
                jobs,
            )
        return found

    @cached_property
    def predictor_inputs(self) -> list[Path]:
        """None if the stored predictor has cutoffs that this run could not freeze again."""
        return [] if keeps_frozen_cutoffs(self.plan) else [self.folder.predictor]

    @cached_property
    def _predictor(self) -> str:
        if self.predictor_inputs:
            return self.plan.predictor_job().digest
        return str(storage.read_record(self.folder.predictor)["digest"])

    def answer_job(self, shard: Shard) -> Job:
        # The predictor's digest covers the systems too.
        settings = {
            "shard": shard.name,
            "path": shard.file.path,
            "posts": self.read_job(shard.file).digest,
            "predictor": self._predictor,
        }
        return Job(settings, self.folder.corpus_answered(shard.name))

    def heldout_jobs(self) -> list[Job]:
        """List the scoring jobs from which the final system's error rates follow."""
        names = filter(self.plan.lineup.in_final, self.plan.lineup.systems)
        return [job for name in names for job in self.plan.prediction_jobs(name, "heldout")]

    def summary_job(self) -> Job:
        settings: dict[str, Any] = {
            "shards": digest([self.answer_job(shard).digest for shard in self.shards.values()]),
            "notes": self.plan.notes,
            "labels": [self._labels_digest, self.settings.labelled and self.settings.wanted_width],
            "shown": digest(self.plan.study.model_dump_json(include={"intervals", "tables"})),
        }
        return Job(settings, self.folder.corpus_complete)


def corpus_settings(plan: Plan) -> CorpusSettings:
    if not plan.study.corpus:
        raise Refusal("corpus: the target `corpus` needs files of posts. Name them under this key.")
    return plan.study.corpus


def reading_of(plan: Plan) -> tuple[Codebook, dict[str, str]]:
    """Return the codebook and columns by which the files are read, as in `riskfold predict`."""
    settings, codebook = corpus_settings(plan), with_study_columns(plan.codebook, plan.study)
    columns = {str(role): name for role, name in settings.columns.items()}
    return codebook.read_as(settings.reading, "corpus.reading"), columns


def _file_key(plan: Plan, path: Path, checksum: str) -> str:
    codebook, columns = reading_of(plan)
    reading = codebook.reading.model_dump(exclude_defaults=True, exclude={"codes", "span_labels"})
    key, sampled_key = (
        digest([content, columns.get("post", codebook.columns.post), reading])
        for content in (checksum, sampled_checksum(path))
    )
    # An earlier release's scores lie under a sampled key, which stays that of the first file seen with it.
    if record := storage.read_record(plan.folder.corpus_checksum(sampled_key)):
        return sampled_key if record["checksum"] == checksum else key
    scored = plan.folder.corpus_scored("*", f"{sampled_key}-*").parent.relative_to(plan.folder.root)
    return sampled_key if any(plan.folder.root.glob(str(scored))) else key


def _find_files(plan: Plan, settings: CorpusSettings) -> list[CorpusFile]:
    matches = {pattern: matching_files(pattern) for pattern in settings.files}
    refuse_if_any(
        "corpus: no file has this name (for a folder's files, write FOLDER/*)",
        [pattern for pattern, paths in matches.items() if not paths],
    )
    files: dict[str, CorpusFile] = {}
    for path in dict.fromkeys(path for paths in matches.values() for path in paths):
        try:
            checksum, size = file_checksum(path), path.stat().st_size
        except OSError as error:
            raise Refusal(f"corpus: cannot read {path}: {error.strerror}.") from None
        key = _file_key(plan, path, checksum)
        if key in files:
            raise Refusal(f"corpus: {path} is a copy of {files[key].path}, whose posts would count twice.")
        files[key] = CorpusFile(str(path), key, max(1, math.ceil(size / 1e6 / settings.shard_mb)), checksum)
    if (count := sum(file.shard_count for file in files.values())) > MAX_SHARDS:
        raise Refusal(f"corpus.shard_mb: {count:,} shards are over the limit of {MAX_SHARDS:,}. Raise it.")
    return list(files.values())


def _scoring_systems(plan: Plan, is_estimate: bool) -> dict[str, list[str]]:
    if not plan.study.final:
        raise Refusal("final: the target `corpus` needs the final system. Name it under this key.")
    tasks_of: dict[str, list[str]] = {}
    for task in filter(plan.study.final.__contains__, plan.codebook.tasks):
        name = plan.study.final[task]
        members: Iterable[str] = plan.lineup.members(name)
        # Only the chosen candidate is worth a GPU's time.
        if plan.lineup.is_selection(name):
            if all(job.is_done() for member in members for job in plan.prediction_jobs(member, "heldout")):
                members = fit_combiner(plan, name, task, read_folds).used_members
            elif not is_estimate:
                raise Refusal(
                    f"final.{task}: held-out scores choose among these candidates. "
                    "Run snakemake without a target first, and then ask for `corpus`."
                )
        for member in members:
            tasks_of.setdefault(member, []).append(task)
    return tasks_of


def _system_problems(plan: Plan, names: Iterable[str]) -> Iterator[str]:
    for name in names:
        system = plan.lineup.systems[name]
        if not system.traits.answers_new_posts:
            yield f"final: {name} has its answers from a file, and cannot read new posts"
        host = plan.study.hosts[system.host] if system.host else None
        if host and not host.is_local and not corpus_settings(plan).allow_sending_posts:
            yield (
                f"corpus.allow_sending_posts: {name} would send these posts to {host.url}. "
                "Set this only if their terms allow that"
            )
