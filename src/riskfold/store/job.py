"""A unit of work, known by everything that decides its result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from riskfold.core import storage
from riskfold.core.errors import Refusal
from riskfold.store.migrations.v0_1 import (
    NO_ANSWER,
    WRONG_NF4,
    WRONG_TOKENS,
    holds_no_answer,
    is_earlier,
    is_from_earlier_cpu_job,
)
from riskfold.store.result import Finding, Result, weights_id


@dataclass(frozen=True)
class Job:
    """One job: the settings that decide its result, and where it stores that."""

    settings: dict[str, Any]
    # A file that stores the digest, or a folder with one such table for each of `tasks`.
    output: Path
    tasks: Sequence[str] = ()
    # A system's jobs only: where their log, lock and checkpoint are.
    name: str = ""
    # Outputs that store no digest.
    files: Sequence[Path] = ()
    # Training and scoring only: the folder in which the result is kept under its digest.
    store: Path | None = None
    # The job whose model it scores with.
    training: "Job | None" = None
    # The jobs whose predictions it learns from.
    teachers: Sequence["Job"] = ()
    # The file of its fold. Deleting that asks for the job again.
    fold_file: Path | None = None
    # That of its backbone, if this is a local folder.
    model_content: str | None = None
    # Whether an earlier riskfold gave its backbone the wrong tokens. Asked only of a result from then.
    had_wrong_tokens: Callable[[], bool] | None = field(default=None, compare=False)
    # Whether an earlier riskfold could unpack its backbone wrongly on a CPU.
    splits_nf4_blocks: Callable[[], bool] | None = field(default=None, compare=False)
    # Whether it asks a hosted model, and so fails if no reply to a task is usable.
    asks_a_host: bool = False

    @cached_property
    def digest(self) -> str:
        return storage.digest(self.settings)

    def table(self, task: str) -> Path:
        return self.output / f"{task}.parquet"

    @property
    def stamped(self) -> Sequence[Path]:
        return list(map(self.table, self.tasks)) or [self.output]

    @property
    def result(self) -> Result:
        names = [path.name for path in self.stamped]
        return Result.shown_in(self.stamped[0].parent, self.digest, names, self.store)

    def inspect(self, *, fresh: bool = False) -> Finding:
        finding = self.result.inspect(fresh=fresh)
        if finding.state == "intact" and self.earlier_fault(self.result):
            return Finding("other", finding.path)
        lacking = [path for path in self.files if not path.exists()]
        return Finding("missing", lacking[0]) if lacking and finding.state == "intact" else finding

    def earlier_fault(self, result: Result) -> str | None:
        """Why this intact result of it, if an earlier riskfold made it, must be made again."""
        if self.splits_nf4_blocks and self.splits_nf4_blocks() and is_from_earlier_cpu_job(result.record):
            return WRONG_NF4
        if not ((self.had_wrong_tokens or self.asks_a_host) and is_earlier(result.record)):
            return None
        if self.had_wrong_tokens and self.had_wrong_tokens():
            return WRONG_TOKENS
        return NO_ANSWER if self.asks_a_host and any(map(holds_no_answer, result.files)) else None

    def is_done(self) -> bool:
        return self.inspect().state == "intact"

    def fits_model(self, scores: Result) -> bool:
        """False if these were made with other weights than its fold has now."""
        model = self.training.result.record if self.training else {}
        return not model or scores.record.get("weights") == weights_id(model)

    def require_done(self) -> None:
        """Before its result is used: reads every byte of it."""
        state, path = self.inspect(fresh=True)
        if state == "intact" and not self.fits_model(self.result):
            state = "other"
        if state != "intact":
            fault = "stale (made from other settings or data)" if state == "other" else state
            raise Refusal(f"{path} is {fault}. {storage.REMEDY}")

    def stale_outputs(self) -> list[Path]:
        return [self.output] if self.output.exists() and not self.is_done() else []
