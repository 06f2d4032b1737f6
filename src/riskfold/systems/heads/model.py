"""A body with its heads, and the files that hold what was trained."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self, TypeVar

import torch
from peft import get_peft_model_state_dict, set_peft_model_state_dict
from safetensors.torch import load_file, save_file
from torch import Tensor

from riskfold.core.codebook import Task
from riskfold.core.errors import Refusal
from riskfold.core.recipes import BackboneSettings, Training
from riskfold.core.storage import ADAPTER_FILES, atomic
from riskfold.llm.memory import within_memory
from riskfold.systems.heads.body import Body, load_lower_layers
from riskfold.systems.heads.layers import Head, build_head
from riskfold.systems.heads.recipe import HeadsEntry
from riskfold.systems.heads.windows import Tokenised, Windows

Result = TypeVar("Result")
# Before the heads' tensors in the adapter's file, where peft passes them over.
HEADS_PREFIX = "heads."


class HeadsModel(torch.nn.Module):
    """One body, and on it a head for each task."""

    def __init__(
        self,
        lower_layers: Any,
        windows: Windows,
        settings: BackboneSettings,
        tasks: Mapping[str, Task],
        entry: HeadsEntry,
        recipe: Training,
    ) -> None:
        super().__init__()
        self.windows, self.settings, self.entry, self.recipe = windows, settings, entry, recipe
        self.body = Body(lower_layers, settings, windows, recipe)
        self.fast_paths, self.useful_tokens = self.body.fast_paths, 0
        self.devices = list(dict.fromkeys(weight.device for weight in lower_layers.parameters()))
        self.heads: dict[str, Head] = {
            name: build_head(task, self.body.width) for name, task in tasks.items()
        }
        # By position, since a task's name may hold a dot.
        self.layers = torch.nn.ModuleList(self.heads.values()).to(self.body.device)

    @classmethod
    def from_folder(
        cls,
        folder: Path,
        settings: BackboneSettings,
        tasks: Mapping[str, Task],
        entry: HeadsEntry,
        recipe: Training,
    ) -> Self:
        windows = Windows(folder, recipe.max_post_tokens, entry.max_windows)
        torch.manual_seed(recipe.seed)
        lower_layers = load_lower_layers(folder, settings, entry.layer_share, windows.is_encoder)
        return cls(lower_layers, windows, settings, tasks, entry, recipe)

    def run(self, work: Callable[[], Result]) -> Result:
        """With smaller budgets if memory runs out, and on stock transformers if a fast path raises."""
        return self.fast_paths.with_fallback(lambda: within_memory(self, work))

    def passes(self, posts: Sequence[Tokenised]) -> Iterator[list[int]]:
        """The posts' indices, longest first, in groups that fit the token budget. A longer one goes alone."""
        group: list[int] = []
        size = 0
        for index in sorted(range(len(posts)), key=lambda index: -len(posts[index].offsets)):
            if group and size + len(posts[index].offsets) > self.settings.token_budget:
                yield group
                group, size = [], 0
            group.append(index)
            size += len(posts[index].offsets)
        if group:
            yield group

    def states(self, posts: Sequence[Tokenised]) -> list[Tensor]:
        """For each post: [the tokens of all its windows, width]."""
        self.useful_tokens += sum(len(post.offsets) for post in posts)
        of_windows = iter(self.body([window for post in posts for window in post.windows]))
        return [torch.cat([next(of_windows) for _ in post.windows]) for post in posts]

    def _trained(self) -> dict[str, Tensor]:
        adapter = get_peft_model_state_dict(self.body.model, save_embedding_layers=False)
        return adapter | self.layers.state_dict(prefix=HEADS_PREFIX)

    def save(self, folder: Path, revision: str | None) -> None:
        config_file, weights_file = ADAPTER_FILES
        config = copy.copy(self.body.model.peft_config["default"])
        # The model's name, not this machine's path to it.
        config.base_model_name_or_path, config.revision = self.settings.model, revision
        config.target_modules = sorted(config.target_modules)
        with atomic(folder / config_file) as target, TemporaryDirectory(dir=folder, prefix=".") as scratch:
            config.save_pretrained(scratch)
            Path(scratch, config_file).replace(target)
        with atomic(folder / weights_file) as target:
            save_file({name: tensor.contiguous() for name, tensor in self._trained().items()}, target)

    def load(self, folder: Path) -> None:
        path = folder / ADAPTER_FILES[1]
        stored = load_file(path)
        # peft would leave a weight that the file lacks as it is.
        if stored.keys() != self._trained().keys():
            raise Refusal(f"{path} does not hold this system's weights. Train its fold again.")
        heads = {name: stored.pop(name) for name in list(stored) if name.startswith(HEADS_PREFIX)}
        self.layers.load_state_dict({name.removeprefix(HEADS_PREFIX): value for name, value in heads.items()})
        set_peft_model_state_dict(self.body.model, stored)
