"""Where each result lives. Rules pass wildcards such as "{fold}" for the same paths."""

from dataclasses import dataclass
from pathlib import Path

from riskfold.core.storage import ADAPTER_FILES
from riskfold.study.config import Study

TRAINING_RECORD, LOSS_LOG, MODEL_FOLDER = "training.json", "loss.csv", "model"
# The key of the plan in each file under `plans/`.
PLAN_KEY = "resolved_plan"


@dataclass(frozen=True)
class ResultsFolder:
    """The paths within a study's results folder."""

    root: Path

    @classmethod
    def of(cls, study: Study) -> "ResultsFolder":
        return cls(Path(study.results or f"results/{study.study}").expanduser())

    @property
    def plans(self) -> Path:
        return self.root / "plans"

    def plan(self, digest: str) -> Path:
        return self.plans / f"{digest}.json"

    def posts(self, digest: str) -> Path:
        return self.root / "data" / f"{digest}.parquet"

    def drawn_folds(self, digest: str) -> Path:
        return self.root / "data" / f"folds.{digest}.parquet"

    @property
    def models(self) -> Path:
        return self.root / "models"

    def local_model(self, content: str) -> Path:
        return self.models / "local" / f"{content}.json"

    @property
    def quantised(self) -> Path:
        return self.root / "quantised"

    def quantised_record(self, backbone: str) -> Path:
        return self.quantised / f"{backbone}.json"

    @property
    def store(self) -> Path:
        return self.root / "store"

    @property
    def migration(self) -> Path:
        return self.store / "migration.json"

    @property
    def first_labels(self) -> Path:
        return self.store / "first_labels.parquet"

    @property
    def notes(self) -> Path:
        return self.store / "notes"

    def note(self, job_name: str) -> Path:
        """Which result the job's path was last meant to show."""
        return self.notes / f"{job_name}.json"

    def fold(self, fold: int | str) -> Path:
        return self.root / "folds" / f"{fold}.parquet"

    def adapter(self, system: str, fold: int | str) -> Path:
        return self.root / "systems" / system / f"fold{fold}"

    def adapter_files(self, system: str, fold: int | str) -> list[Path]:
        return [self.adapter(system, fold) / name for name in ADAPTER_FILES]

    def model(self, system: str, fold: int | str) -> Path:
        """In place of an adapter, for a system that trains all its weights."""
        return self.adapter(system, fold) / MODEL_FOLDER

    def training_record(self, system: str, fold: int | str) -> Path:
        return self.adapter(system, fold) / TRAINING_RECORD

    def loss_log(self, system: str, fold: int | str) -> Path:
        return self.adapter(system, fold) / LOSS_LOG

    def scored(self, system: str, fold: int | str, split: str) -> Path:
        return self.adapter(system, fold) / split

    def answered(self, system: str, split: str) -> Path:
        """In place of `scored`, for a system that has no folds."""
        return self.root / "systems" / system / split

    def rescored(self, task: str, system: str, fold: int | str) -> Path:
        """A system's predictions for a fold's posts, altered by the phrases of this spans task."""
        return self.root / "faithfulness" / task / system / f"fold{fold}"

    def pooled(self, name: str, split: str, task: str) -> Path:
        return self.root / "predictions" / name / split / f"{task}.parquet"

    def table(self, name: str, extension: str) -> Path:
        return self.tables / f"{name}.{extension}"

    def figure(self, name: str, extension: str) -> Path:
        return self.root / "figures" / f"{name}.{extension}"

    def smoke(self, backbone: str) -> Path:
        return self.root / "smoke" / f"{backbone}.json"

    def system_smoke(self, system: str) -> Path:
        return self.root / "smoke" / "systems" / f"{system}.json"

    def log(self, job_name: str) -> Path:
        return self.root / "logs" / f"{job_name}.log"

    def attempt(self, job_name: str) -> Path:
        return self.root / "attempts" / f"{job_name}.json"

    def owner(self, job_name: str) -> Path:
        return self.root / "attempts" / f"{job_name}.owner"

    def lock(self, job_name: str) -> Path:
        return self.root / "attempts" / f"{job_name}.lock"

    @property
    def fold_table(self) -> Path:
        return self.root / "folds.parquet"

    @property
    def audit(self) -> Path:
        return self.root / "audit.json"

    @property
    def metrics(self) -> Path:
        return self.root / "metrics.parquet"

    @property
    def tables(self) -> Path:
        return self.root / "tables"

    @property
    def tables_record(self) -> Path:
        return self.tables / "record.json"

    @property
    def test_metrics(self) -> Path:
        return self.root / "test_metrics.parquet"

    @property
    def test_metrics_alone(self) -> Path:
        """With each post decided by itself."""
        return self.root / "test_metrics_alone.parquet"

    @property
    def report(self) -> Path:
        return self.root / "report.html"

    @property
    def report_record(self) -> Path:
        return self.root / "figures" / "record.json"

    @property
    def model_card(self) -> Path:
        return self.root / "model_card.md"

    @property
    def macros(self) -> Path:
        return self.root / "macros.tex"

    def for_paper(self, name: str) -> Path:
        return self.root / "for_paper" / name

    @property
    def errors_page(self) -> Path:
        return self.root / "private" / "errors.html"

    @property
    def doubtful_labels(self) -> Path:
        return self.root / "private" / "labels.csv"

    @property
    def doubtful_labels_record(self) -> Path:
        """Unlike `errors_record`, it outlasts a rerun, so that the job can tell an edited list."""
        return self.root / "private" / "labels.json"

    @property
    def errors_record(self) -> Path:
        return self.root / "private" / "record.json"

    @property
    def faithfulness_record(self) -> Path:
        return self.root / "faithfulness" / "record.json"

    @property
    def corpus(self) -> Path:
        # Not "corpus": with `results: .`, that may be the user's own folder.
        return self.root / "scored_corpus"

    @property
    def corpus_listing(self) -> Path:
        return self.corpus / "files.json"

    def corpus_checksum(self, file: str) -> Path:
        """Which bytes a file's key stands for."""
        return self.corpus / "checksums" / f"{file}.json"

    def corpus_read(self, file: str) -> Path:
        """The record beside the copy of a file's posts."""
        return self.corpus / "posts" / f"{file}.json"

    def corpus_posts(self, file: str) -> Path:
        return self.corpus_read(file).with_suffix(".parquet")

    def corpus_scored(self, system: str, shard: str) -> Path:
        """The record beside a system's prediction tables for a shard."""
        return self.corpus / "scores" / system / shard / "record.json"

    def corpus_answered(self, shard: str) -> Path:
        """The record beside the counts of a shard's answers."""
        return self.corpus / "counts" / f"{shard}.json"

    def corpus_counts(self, shard: str) -> Path:
        return self.corpus_answered(shard).with_suffix(".parquet")

    @property
    def corpus_dataset(self) -> Path:
        return self.corpus / "dataset"

    def corpus_part(self, shard: str) -> Path:
        return self.corpus_dataset / f"{shard}.parquet"

    @property
    def corpus_complete(self) -> Path:
        """Readers of a Parquet dataset skip a name that starts with an underscore."""
        return self.corpus_dataset / "_complete.json"

    @property
    def predictor(self) -> Path:
        return self.root / "predictor.json"

    @property
    def thresholds(self) -> Path:
        return self.root / "thresholds.parquet"

    @property
    def submission(self) -> Path:
        return self.root / "submission.csv"

    @property
    def checkpoints(self) -> Path:
        return self.root / "checkpoints"

    @property
    def replies(self) -> Path:
        return self.root / "replies"

    @property
    def stale(self) -> Path:
        return self.root / "stale"

    @property
    def stale_record(self) -> Path:
        return self.stale / "record.json"

    @property
    def kept_edits(self) -> Path:
        return self.root / "kept_edits"
