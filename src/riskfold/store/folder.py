"""Where each result lives. Rules pass wildcards such as "{fold}" for the same paths."""

from pathlib import Path

from riskfold.core.storage import ADAPTER_FILES
from riskfold.study.config import Study

TRAINING_RECORD, LOSS_LOG, MODEL_FOLDER = "training.json", "loss.csv", "model"
# The record of a result that is neither a training nor prediction tables.
RECORD = "record.json"
# The key of the plan in each file under `plans/`.
PLAN_KEY = "resolved_plan"


class ResultsFolder:
    """The paths within a study's results folder."""

    def __init__(self, root: Path) -> None:
        self.root = root

        # What a run freezes for its jobs, and what it keeps of them.
        self.plans = root / "plans"
        self.models = root / "models"
        self.quantised = root / "quantised"
        self.checkpoints = root / "checkpoints"
        self.replies = root / "replies"
        self.states = root / "states"
        self.store = root / "store"
        self.notes = self.store / "notes"
        self.migration = self.store / "migration.json"
        self.first_labels = self.store / "first_labels.parquet"

        # What users read.
        self.fold_table = root / "folds.parquet"
        self.audit = root / "audit.json"
        self.metrics = root / "metrics.parquet"
        self.test_metrics = root / "test_metrics.parquet"
        # With each post decided by itself.
        self.test_metrics_alone = root / "test_metrics_alone.parquet"
        self.tables = root / "tables"
        self.report = root / "report.html"
        self.model_card = root / "model_card.md"
        self.macros = root / "macros.tex"
        self.predictor = root / "predictor.json"
        self.thresholds = root / "thresholds.parquet"
        self.submission = root / "submission.csv"
        self.errors_page = root / "private" / "errors.html"
        self.doubtful_labels = root / "private" / "labels.csv"
        # Not "samples": with `results: .`, that may be the user's own folder.
        self.samples = root / "drawn_samples"
        self.stale = root / "stale"
        self.kept_edits = root / "kept_edits"

        # The records of jobs that write several files.
        self.tables_record = self.tables / "record.json"
        self.report_record = root / "figures" / "record.json"
        self.errors_record = root / "private" / "record.json"
        # Unlike `errors_record`, it outlasts a rerun, so that the job can tell an edited list.
        self.doubtful_labels_record = root / "private" / "labels.json"
        self.faithfulness_record = root / "faithfulness" / "record.json"
        self.stale_record = self.stale / "record.json"

        # Not "corpus": with `results: .`, that may be the user's own folder.
        self.corpus = root / "scored_corpus"
        self.corpus_listing = self.corpus / "files.json"
        self.corpus_labels = self.corpus / "labelled.parquet"
        self.corpus_dataset = self.corpus / "dataset"
        # Readers of a Parquet dataset skip a name that starts with an underscore.
        self.corpus_complete = self.corpus_dataset / "_complete.json"

    @classmethod
    def of(cls, study: Study) -> "ResultsFolder":
        return cls(Path(study.results or f"results/{study.study}").expanduser())

    def plan(self, digest: str) -> Path:
        return self.plans / f"{digest}.json"

    def posts(self, digest: str) -> Path:
        return self.root / "data" / f"{digest}.parquet"

    def kept_fit(self, digest: str) -> Path:
        """Return a fit of a kind that stores no model. It lies with the posts, as it holds their words."""
        return self.root / "data" / f"{digest}.fit"

    def drawn_folds(self, digest: str) -> Path:
        return self.root / "data" / f"folds.{digest}.parquet"

    def fold_history(self, settings: str) -> Path:
        """Return the table of every post that has had a fold under the settings with this digest."""
        return self.store / "folds" / f"{settings}.parquet"

    def sample(self, name: str) -> Path:
        return self.samples / f"{name}.parquet"

    def local_model(self, content: str) -> Path:
        return self.models / "local" / f"{content}.json"

    def quantised_record(self, backbone: str) -> Path:
        return self.quantised / f"{backbone}.json"

    def states_record(self, digest: str) -> Path:
        """Return the record beside the states of a batch of posts."""
        return self.states / digest / RECORD

    def note(self, job_name: str) -> Path:
        """Return the note that says which result the job's path was last meant to show."""
        return self.notes / f"{job_name}.json"

    def fold(self, fold: int | str) -> Path:
        return self.root / "folds" / f"{fold}.parquet"

    def adapter(self, system: str, fold: int | str) -> Path:
        return self.root / "systems" / system / f"fold{fold}"

    def adapter_files(self, system: str, fold: int | str) -> list[Path]:
        return [self.adapter(system, fold) / name for name in ADAPTER_FILES]

    def model(self, system: str, fold: int | str) -> Path:
        """Return the folder of a model whose weights were all trained, and which has no adapter."""
        return self.adapter(system, fold) / MODEL_FOLDER

    def training_record(self, system: str, fold: int | str) -> Path:
        return self.adapter(system, fold) / TRAINING_RECORD

    def loss_log(self, system: str, fold: int | str) -> Path:
        return self.adapter(system, fold) / LOSS_LOG

    def scored(self, system: str, fold: int | str, split: str) -> Path:
        return self.adapter(system, fold) / split

    def answered(self, system: str, split: str) -> Path:
        """Return the folder of predictions of a system that has no folds."""
        return self.root / "systems" / system / split

    def rescored(self, task: str, system: str, fold: int | str) -> Path:
        """Return the folder of a fold's predictions for posts with this task's evidence taken out."""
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

    def for_paper(self, name: str) -> Path:
        return self.root / "for_paper" / name

    def corpus_checksum(self, file: str) -> Path:
        """Return the record of which bytes a corpus file's key stands for."""
        return self.corpus / "checksums" / f"{file}.json"

    def corpus_read(self, file: str) -> Path:
        """Return the record beside the copy of a file's posts."""
        return self.corpus / "posts" / f"{file}.json"

    def corpus_posts(self, file: str) -> Path:
        return self.corpus_read(file).with_suffix(".parquet")

    def corpus_scored(self, system: str, shard: str) -> Path:
        """Return the record beside a system's prediction tables for a shard."""
        return self.corpus / "scores" / system / shard / "record.json"

    def corpus_answered(self, shard: str) -> Path:
        """Return the record beside the counts of a shard's answers."""
        return self.corpus / "counts" / f"{shard}.json"

    def corpus_counts(self, shard: str) -> Path:
        return self.corpus_answered(shard).with_suffix(".parquet")

    def corpus_index(self, shard: str) -> Path:
        """Return the table of what a sample needs to know of each of a shard's posts."""
        return self.corpus_answered(shard).with_suffix(".posts.parquet")

    def corpus_part(self, shard: str) -> Path:
        return self.corpus_dataset / f"{shard}.parquet"
