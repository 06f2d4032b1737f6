"""The base class of every kind of system, with its config keys and its traits."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Annotated, Any, ClassVar, Literal, Protocol, Self, get_type_hints

import pandas as pd
from pydantic import Field

from riskfold.core.codebook import Codebook, LabelledTask
from riskfold.core.digests import DataDigests
from riskfold.core.errors import Refusal, unknown
from riskfold.core.predictions import Split
from riskfold.core.recipes import BackboneSettings, Mix, Resources, Scoring, Training
from riskfold.core.schema import Settings
from riskfold.core.sources import AnswerFiles
from riskfold.core.storage import digest
from riskfold.systems.hosted.hosts import Host
from riskfold.systems.workspace import Scorer, Workspace

# Raising one of these reruns every user's jobs of that step: only for a change in results.
TRAINING_VERSION = 1
SCORING_VERSION = 1

Step = Literal["train", "score", "smoke"]
UserShare = Annotated[float, Field(ge=0.001, le=1)]


def model_name(model: str, is_local: bool = False) -> str:
    """Return a model's name without its folders, which can hold their owner's name."""
    return PurePath(model).name if is_local or model.startswith(("/", "~", ".")) else model


class StudySettings(Protocol):
    """The parts of a study's config that its systems read."""

    @property
    def backbones(self) -> Mapping[str, BackboneSettings]: ...
    @property
    def hosts(self) -> Mapping[str, Host]: ...
    @property
    def mixes(self) -> Mapping[str, Mix]: ...
    @property
    def training(self) -> Training: ...
    @property
    def scoring(self) -> Scoring: ...
    @property
    def has_labels(self) -> bool: ...


class Entry(Settings):
    """A [system](systems.md) is one model to evaluate. It takes these keys and those of its kind."""

    # A mix counts by its tasks, not by its name.
    neutral_keys: ClassVar[tuple[str, ...]] = ("mix", "user_share")

    kind: str
    """One of the kinds below."""
    mix: str
    """The name of the mix to predict."""
    # It learns from this share of the training users. Digests hold that with the data.
    user_share: UserShare = 1
    """Train on this fraction of the training users."""
    teacher: str | None = None
    """Also train on this system's or ensemble's predictions for the `transfer` posts."""

    def identity(self) -> dict[str, Any]:
        """Return the keys that decide its result. A teacher counts by its answers, which the plan adds."""
        return self.digested(without=[*self.neutral_keys, "teacher"])


@dataclass(frozen=True)
class Traits:
    """The tags by which the rest of riskfold tells the kinds of system apart."""

    # It learns from the labels, so each fold has its own model. If not, one job answers all posts.
    per_fold: bool = True
    # What `fit` stores, in a job of its own. With None there is no such job: `open` learns in seconds.
    stores: Literal["adapter", "model"] | None = None
    task_kinds: tuple[str, ...] = ("choice", "spans", "checklist")
    # It asks a language model the codebook's prompts, through riskfold's engine.
    prompted: bool = False
    # Its probabilities are all 0 or 1.
    hard_answers: bool = False
    # Its checklist answers are final, so no rule is fitted to them: above 0.5 means present.
    decided: bool = False
    # It can leave a post without an answer.
    may_abstain: bool = False
    # With a validation part, it chooses its epoch there, which flatters its score on that part.
    chooses_epoch: bool = False
    # It ignores the post, and so is no rival for the best system.
    is_floor: bool = False
    # It can answer posts that the study has never seen.
    answers_new_posts: bool = True
    # Its backbones read each post once, in jobs that no fold owns. It trains and scores on the submit host.
    reads_once: bool = False
    # It answers tasks with `unit: user`, from all of a user's posts.
    reads_users: bool = False
    # Its scorer says how much each word of a post adds to each label's score.
    weighs_words: bool = False

    def __post_init__(self) -> None:
        if self.stores and not self.per_fold:
            raise ValueError("a kind that stores a model learns from the labels, so it needs per_fold")


class System(ABC):
    """One system of a study. A subclass is a kind of system.

    Planning builds every system, so a kind imports torch and the like only inside `fit` and `open`.
    """

    # Each kind annotates this with its own class of keys.
    entry: Entry
    # Its kind's, unless `__init__` changes them to fit the system's keys.
    traits: Traits = Traits()
    # With `stores="model"`: the file that `fit` writes last.
    model_file: ClassVar[str] = "model.safetensors"
    # Those whose versions its jobs record.
    libraries: ClassVar[tuple[str, ...]] = ()
    # Slow modules that its jobs on the submit host need. Those jobs then share one import.
    local_imports: ClassVar[tuple[str, ...]] = ()

    def __init__(self, name: str, entry: Entry, study: StudySettings, codebook: Codebook) -> None:
        self.name, self.entry, self.study, self.codebook = name, entry, study, codebook
        self.tasks = [task for task in codebook.tasks if task in study.mixes[entry.mix].tasks]

    @classmethod
    def entry_type(cls) -> type[Entry]:
        return get_type_hints(cls)["entry"]

    def with_tasks(self, tasks: list[str]) -> Self:
        changed = copy.copy(self)
        changed.tasks = tasks
        return changed

    # Learning and scoring.

    def fit(self, posts: pd.DataFrame, work: Workspace) -> None:
        """Learn from posts, and store the model in `work.folder`. Only a kind that `stores` has this.

        `posts` has the columns `post`, `user`, `fold` and one for each task, None where not annotated.
        """
        raise NotImplementedError(f"{self.entry.kind} stores no model")

    @abstractmethod
    def open(self, work: Workspace) -> Scorer:
        """Return the scorer of the fold `work.fold`."""

    def export(self, work: Workspace, tasks: Sequence[str], folder: Path) -> None:
        """Write what `open` learns into a bundle, with no post. A kind that `stores` skips this."""
        raise Refusal(f"{self.name} learns from the stored posts, and its kind cannot be exported.")

    def open_exported(self, work: Workspace) -> Scorer:
        """Return the scorer from a bundle, which is `work.folder` and has no training posts."""
        return self.open(work)

    # What decides its results. A change in any of it reruns the job, and nothing else does.

    def result_settings(self) -> dict[str, Any]:
        """Return the settings that decide its model: by default, all its keys and its tasks' labels."""
        return self.entry.identity() | {"labels": self.label_identity()}

    def read_out_settings(self) -> dict[str, Any]:
        """Return the settings that change how a stored model scores, but not the model."""
        return {}

    def training_identity(self, data: DataDigests, fold: int) -> dict[str, Any]:
        return {"version": TRAINING_VERSION, "data": self._training_data(data, fold)} | self.result_settings()

    def scoring_identity(self, data: DataDigests, fold: int, split: Split) -> dict[str, Any]:
        one_fold = self.traits.per_fold and split == "heldout"
        posts = data.folds[fold].heldout if one_fold else data.texts(split)
        identity = {"version": SCORING_VERSION, "posts": posts} | self.read_out_settings()
        if self.user_tasks:
            identity["users"] = [self.user_tasks, data.timelines.get(split)]
        if self.traits.stores:
            return identity | {"adapter": digest(self.training_identity(data, fold))}
        if self.traits.per_fold:
            identity["data"] = self._training_data(data, fold)
        return identity | self.result_settings()

    @property
    def user_tasks(self) -> list[str]:
        return [task for task in self.tasks if task in self.codebook.user_tasks]

    def labels(self, task: str) -> list[str]:
        """Return a task's labels in the order of a scorer's probabilities. A spans task has none."""
        asked = self.codebook.tasks[task]
        return list(asked.labels) if isinstance(asked, LabelledTask) else []

    def label_identity(self) -> dict[str, list[str]]:
        """Return each task's kind, followed by its labels."""
        return {task: [self.codebook.tasks[task].kind, *self.labels(task)] for task in self.tasks}

    def _training_data(self, data: DataDigests, fold: int) -> dict[str, str]:
        posts = {task: data.all_folds[fold].training[task] for task in self.tasks}
        if self.entry.user_share < 1:
            posts["share of users"] = digest([self.entry.user_share, data.users])
        return posts

    # What can be wrong, found before any job starts. Each problem begins with its key.

    def reference_problems(self) -> Iterator[str]:
        """Yield a problem for each name that the study lacks, even if the system is switched off."""
        yield from unknown(f"systems.{self.name}.backbone", self.backbones, self.study.backbones, "backbone")
        if self.host is not None:
            yield from unknown(f"systems.{self.name}.host", [self.host], self.study.hosts, "host")

    def problems(self) -> Iterator[str]:
        if self.backbone and self.traits.per_fold and not self.traits.stores:
            yield (
                f"systems.{self.name}.kind: {self.entry.kind} learns on a backbone but stores nothing, so it "
                "would run on the submit host. Give its traits `stores`, and learn in `fit`"
            )
        if self.entry.user_share < 1 and not self.traits.per_fold:
            yield f"systems.{self.name}.user_share: the kind {self.entry.kind} learns from no posts"
        for kind in dict.fromkeys(self.codebook.tasks[task].kind for task in self.tasks):
            if kind not in self.traits.task_kinds:
                yield (
                    f"systems.{self.name}.mix: the kind {self.entry.kind} cannot answer a {kind} task; "
                    "give it a mix without one"
                )
        if self.user_tasks and not self.traits.reads_users:
            yield (
                f"systems.{self.name}.mix: {self.user_tasks[0]} is a task of users, and the kind "
                f"{self.entry.kind} answers one post at a time, with no way to pool them. Use the kind "
                "tfidf, probe or heads, or give it a mix without that task"
            )

    def fold_problems(self, fold_count: int) -> Iterator[str]:
        yield from ()

    def check_base_model(self, folder: Path) -> None:  # noqa: B027
        """Refuse a backbone by its config and tokenizer, before its weights are fetched."""

    def check_ready(self) -> None:  # noqa: B027
        """Refuse to start if something outside the study is lacking, such as a key."""

    # What it uses.

    @property
    def backbone(self) -> str | None:
        """Return the name of the pretrained model that it loads."""
        return None

    @property
    def backbones(self) -> list[str]:
        """Return the names of all that it loads. `backbone` is the first."""
        return [self.backbone] if self.backbone else []

    @property
    def host(self) -> str | None:
        """Return the name of the server that it sends posts to."""
        return None

    def requests(self, task: str, posts: Iterable[str], replies: Path) -> dict[Path, str]:
        """Return its questions about these posts, by the file in `replies` that keeps each reply."""
        return {}

    @property
    def answer_files(self) -> AnswerFiles | None:
        """Return the files that planning reads for it. `Workspace.given_answers` then has their answers."""
        return None

    @property
    def on_cluster(self) -> bool:
        """Return whether any of its jobs are submitted. The others run on the submit host."""
        return self.backbone is not None or self.traits.stores is not None

    def resources(self, step: Step) -> Resources:
        """Return what a cluster job of it asks for, with `gpus` filled in."""
        return Resources(gpus=0)

    # How it is shown.

    @property
    def row(self) -> str:
        """Return its row in a table of backbones by mixes, where a bare backbone's name is the grid's row."""
        if self.name in self.study.backbones:
            return f"{self.name} ({self.entry.kind} system)"
        return self.name

    def summary(self, script_tokens: bool) -> str:
        """Return the words that complete "The system was", for a paper's methods. Sentences may follow.

        `script_tokens` says whether the study's posts need the tokens of `words/tokens.py`.
        """
        return f"a system of the kind {self.entry.kind}"

    def reported_settings(self) -> dict[str, object]:
        """Return the settings that a reader needs to train it again, by their names in a paper's methods."""
        return {"teacher": self.entry.teacher} if self.entry.teacher else {}

    def describe(self) -> list[str]:
        """Return what a model card says of it."""
        return [self.entry.kind]

    def seed_and_recipe(self) -> tuple[int, str] | None:
        """Return its seed, and a text that is equal for systems that differ in nothing else."""
        return None
