"""Frozen backbones read each post once, beside the codebook's statements. Folds fit only a linear model."""

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field
from safetensors.numpy import load_file, save_file

from riskfold.core import storage
from riskfold.core.codebook import Codebook
from riskfold.core.digests import DataDigests
from riskfold.core.recipes import BackboneSettings, Resources, Training
from riskfold.core.schema import Names
from riskfold.systems.base import Entry, Step, StudySettings, Traits
from riskfold.systems.pooling import POOLING
from riskfold.systems.pretrained import LabelledPosts, Preview
from riskfold.systems.probe.questions import TaskStatements, missing_statements, questions
from riskfold.systems.probe.reading import StateSource, load_reader, read_texts
from riskfold.systems.probe.workload import ReadingWorkload
from riskfold.systems.reads_once import Questions, ReadsOnce
from riskfold.systems.states import States
from riskfold.systems.workload import FactsOf
from riskfold.systems.workspace import Scorer, Workspace

if TYPE_CHECKING:
    from riskfold.systems.probe.scorer import ProbeScorer

# Raising this reads every user's posts again: only for a change in the states.
READING_VERSION = 1
# The E5 models are trained with this before each text, and their files do not say so.
E5_NAME, E5_PREFIX = re.compile(r"(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?"), "query: "
SMOKE_POSTS = 8
FOR_USERS = (
    ". For users, that cross-validation also chose between two ways of pooling. Either the hidden states of "
    f"a user's posts were averaged with weights from the model's judgements, or {POOLING}"
)


class ProbeEntry(Entry):
    """The keys of a probe."""

    neutral_keys = (*Entry.neutral_keys, "backbone", "posts_per_job", "training")

    kind: Literal["probe"] = "probe"
    """Fits a logistic regression to a frozen model's hidden states; see [Probes](systems.md#probes)."""
    backbone: Annotated[Names, BeforeValidator(lambda names: names if isinstance(names, list) else [names])]
    """One name from `backbones`, or several whose states are combined."""
    training: Training = Training()
    """Only `seed` applies."""
    max_post_tokens: int = Field(4096, ge=1)
    """Truncate posts to this length."""
    posts_per_job: int = Field(2000, ge=1)
    """Posts that one job reads."""


class Probe(ReadsOnce):
    """A logistic regression on frozen states, which starts from the readers' own answers."""

    entry: ProbeEntry  # type: ignore[assignment]
    traits = Traits(stores="model", reads_once=True, reads_users=True)
    libraries = ("torch", "transformers", "bitsandbytes", "tokenizers", "numpy", "scipy")

    def __init__(self, name: str, entry: ProbeEntry, study: StudySettings, codebook: Codebook) -> None:
        super().__init__(name, entry, study, codebook)
        if not study.has_labels:
            self.traits = replace(self.traits, per_fold=False, stores=None)

    @property
    def backbones(self) -> list[str]:
        return list(dict.fromkeys(self.entry.backbone))

    @property
    def backbone(self) -> str:
        return self.backbones[0]

    def on_backbone(self, name: str) -> Self:
        changed = copy.copy(self)
        changed.entry = self.entry.model_copy(update={"backbone": [name]})
        return changed

    @property
    def backbone_settings(self) -> BackboneSettings:
        settings = self.study.backbones[self.backbone]
        if settings.text_prefix is None and E5_NAME.fullmatch(Path(settings.model).name):
            return settings.model_copy(update={"text_prefix": E5_PREFIX})
        return settings

    def training_overrides(self) -> list[Training]:
        return [*super().training_overrides(), self.entry.training]

    @property
    def max_post_tokens(self) -> int:
        return self.entry.max_post_tokens

    @property
    def posts_per_job(self) -> int:
        return self.entry.posts_per_job

    @property
    def readers(self) -> dict[str, str]:
        return {name: storage.digest(self.on_backbone(name)._reader_settings()) for name in self.backbones}

    def _reader_settings(self) -> dict[str, Any]:
        settings = self.backbone_settings
        of_encoders = {"text_prefix": settings.text_prefix or "", "pooling": settings.pooling}
        return (
            settings.identity() | of_encoders | {"version": READING_VERSION, "tokens": self.max_post_tokens}
        )

    def _task_statements(self) -> dict[str, TaskStatements]:
        return {task: TaskStatements.of(self.codebook, task) for task in self.tasks}

    def questions(self, posts: Sequence[str]) -> list[Questions]:
        return questions(list(self._task_statements().values()), posts)

    def result_settings(self) -> dict[str, Any]:
        return self.entry.identity() | {
            "labels": self.label_identity(),
            "readers": [self.on_backbone(name)._reader_settings() for name in self.backbones],
            "statements": {
                task: storage.digest(asked.texts) for task, asked in self._task_statements().items()
            },
        }

    def training_identity(self, data: DataDigests, fold: int) -> dict[str, Any]:
        places = data.all_folds[fold].gold_spans(self.tasks)
        # Its inner folds keep each user's posts together.
        return super().training_identity(data, fold) | {
            "places": places,
            "users": data.users,
            "seed": self.training.seed,
        }

    def seed_and_recipe(self) -> tuple[int, str]:
        return self.training.seed, self.entry.model_dump_json(exclude={"training"})

    def problems(self) -> Iterator[str]:
        yield from super().problems()
        for key in sorted(self.entry.training.model_fields_set - {"seed"}):
            yield f"systems.{self.name}.training.{key}: a probe trains no backbone, and takes only a seed"
        for task in self.tasks:
            for problem in missing_statements(self.codebook, task):
                yield f"systems.{self.name}: in the codebook, {problem}"

    def check_base_model(self, folder: Path) -> None:
        from riskfold.systems.probe.readers.choice import reader_type

        super().check_base_model(folder)
        reader_type(folder).check(folder, self.statements)

    def preview(self, folder: Path, task: str, posts: LabelledPosts) -> Preview | None:
        statements = "\n".join(TaskStatements.of(self.codebook, task).asked)
        for post, answer in posts:
            taught = answer if isinstance(answer, str) else "; ".join(answer) or "none"
            return Preview(f"{post}\n\nIt is compared with each of these:\n{statements}", taught)
        return None

    def resources(self, step: Step) -> Resources:
        """Return the largest of its backbones' needs. A job that answers new posts loads them all."""
        needs = [super(Probe, self.on_backbone(name)).resources(step) for name in self.backbones]
        return max(needs, key=lambda resources: (resources.gpus, resources.memory_gb))

    def workload(self, facts: FactsOf, labelled: pd.DataFrame) -> ReadingWorkload:
        parts = [(facts(name), self.study.backbones[name]) for name in self.backbones]
        return ReadingWorkload(
            parts, self.max_post_tokens, lambda tasks, posts: self.with_tasks(tasks).questions(posts)
        )

    @property
    def row(self) -> str:
        return f"{' + '.join(self.backbones)} ({self.name})"

    def summary(self, script_tokens: bool) -> str:
        return (
            "a linear probe (Alain and Bengio, 2016). A pretrained model, which was not fine-tuned, judged "
            "whether each label's definition was true of a post. A logistic regression predicted the labels "
            "from those judgements and the model's hidden states. Its penalty and the layers were chosen by "
            "cross-validation within the training data"
        ) + FOR_USERS * bool(self.user_tasks)

    def reported_settings(self) -> dict[str, object]:
        parts = [self.on_backbone(name).backbone_settings for name in self.backbones]
        settings = {"frozen model": " and ".join(self.backbones)} | super().reported_settings()
        for key, usual in {"quantisation": "", "text_prefix": None, "pooling": "mean"}.items():
            if any(getattr(part, key) != usual for part in parts):
                values = dict.fromkeys(str(getattr(part, key) or "none").strip() for part in parts)
                settings[key.replace("_", " ")] = " and ".join(values)
        return settings | {"seed": self.training.seed}

    def describe(self) -> list[str]:
        described = [super(Probe, self.on_backbone(name)).describe()[1:] for name in self.backbones]
        return [self.entry.kind, *(part for of_backbone in described for part in of_backbone)]

    def read(self, texts: Sequence[str], statements: Sequence[str], work: Workspace) -> list[States]:
        from riskfold.systems.devices import loading

        settings, folder = self.settings_in(work), work.base_model
        assert folder
        reader = loading(lambda: load_reader(folder, settings, self.max_post_tokens), settings, work)
        return read_texts(reader, texts, statements, work)

    def _scorer(self, work: Workspace, arrays: Mapping[str, np.ndarray]) -> "ProbeScorer":
        from riskfold.systems.probe.scorer import ProbeScorer  # it imports scipy, which is slow

        def sources() -> list[StateSource]:
            assert work.base_model
            return [
                StateSource(
                    # A trial is of the backbone, so it ignores what is stored.
                    () if work.is_smoke else work.state_files(name),
                    folder,
                    self.on_backbone(name).settings_in(work),
                    self.max_post_tokens,
                )
                for name, folder in zip(self.backbones, [work.base_model, *work.further_models], strict=True)
            ]

        # Only a job that reads for the study saves its progress.
        work = replace(work, checkpoint=None)
        return ProbeScorer(self.codebook, work, work.last_model.get(self.name, sources), arrays)

    def fit(self, posts: pd.DataFrame, work: Workspace) -> None:
        if work.is_smoke:
            posts = _smoke_posts(posts, self.tasks)
        arrays = self._scorer(work, {}).fit(self.tasks, posts, self.training.seed)
        with storage.atomic(work.folder / self.model_file) as scratch:
            save_file({name: np.ascontiguousarray(array) for name, array in arrays.items()}, scratch)

    def open(self, work: Workspace) -> Scorer:
        return self._scorer(work, load_file(work.folder / self.model_file) if self.traits.stores else {})


def _smoke_posts(posts: pd.DataFrame, tasks: Sequence[str]) -> pd.DataFrame:
    """Return for each task the longest posts that are annotated, with some answer where any has one."""
    longest = posts.iloc[np.argsort(-posts["post"].str.len(), kind="stable")]
    chosen = []
    for task in tasks:
        answers = longest[task].dropna()
        chosen += list(answers.index[np.argsort(~answers.map(bool), kind="stable")[:SMOKE_POSTS]])
    return posts.loc[list(dict.fromkeys(chosen))]
