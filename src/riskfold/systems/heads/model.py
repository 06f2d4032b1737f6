"""A body with its heads, and the files that hold what was trained."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from heapq import nlargest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import pandas as pd
import torch
from peft import get_peft_model_state_dict, set_peft_model_state_dict
from safetensors.torch import load_file, save_file
from torch import Tensor

from riskfold.core.codebook import LabelledTask, Task
from riskfold.core.errors import Refusal
from riskfold.core.predictions import Output
from riskfold.core.recipes import BackboneSettings, Training
from riskfold.core.storage import ADAPTER_FILES, atomic
from riskfold.core.timelines import timelines_of
from riskfold.llm.adapters import portable_config
from riskfold.llm.decoding import finite
from riskfold.llm.fast.choice import TRIAL_POST_TOKENS
from riskfold.systems.devices import on_device, timed
from riskfold.systems.heads.body import Body, load_lower_layers
from riskfold.systems.heads.layers import PooledHead, build_head
from riskfold.systems.heads.network import LabelledPost, Network, Result
from riskfold.systems.heads.recipe import SCORING_WORK, HeadsEntry
from riskfold.systems.heads.users import LabelledUser, UserHead, add_user_gradients
from riskfold.systems.heads.windows import Tokenised, Windows
from riskfold.systems.workspace import Posts, Workspace

# Before the heads' tensors in the adapter's file, where peft passes them over.
HEADS_PREFIX = "heads."
# Merging the adapter takes as long as it saves on so many tokens.
FEWEST_MERGED_TOKENS = 512


class HeadsModel(Network):
    """The lower layers of a backbone with an adapter, and on them a head for each task."""

    heads: dict[str, PooledHead]
    # Whether `read` uses int8, which is not exact.
    in_int8 = False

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
        self.reader, self.settings, self.entry, self.recipe = windows, settings, entry, recipe
        self.body = Body(lower_layers, settings, windows, recipe)
        self.device, self.fast_paths, self.useful_tokens = self.body.device, self.body.fast_paths, 0
        self.devices = list(dict.fromkeys(weight.device for weight in lower_layers.parameters()))
        self.user_heads = {
            name: UserHead(task, self.body.width)
            for name, task in tasks.items()
            if isinstance(task, LabelledTask) and task.unit == "user"
        }
        self.heads = {
            name: self.user_heads.get(name) or build_head(task, self.body.width)
            for name, task in tasks.items()
        }
        # By position, since a task's name may hold a dot.
        self.layers = torch.nn.ModuleList(self.heads.values()).to(self.device)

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
        """Call `work` as any network does, and again on stock transformers if a fast path raises."""
        return self.fast_paths.with_fallback(partial(super().run, work))

    @contextmanager
    def scoring(self, posts: Posts, work: Workspace) -> Iterator[None]:
        longest = nlargest(len(TRIAL_POST_TOKENS), posts.values(), key=len)
        with on_device(self.settings, work):
            self.body.check_fast_paths(list(map(self.reader.tokenise, longest)), training=False)
        with timed(SCORING_WORK, self, work):
            yield

    def fits_one_pass(self, lengths: list[int]) -> bool:
        return sum(lengths) <= min(self.settings.token_budget, self.body.pass_tokens)

    def states(self, posts: Sequence[Tokenised]) -> list[Tensor]:
        """Return each post's states, [the tokens of all its windows, width]."""
        self.useful_tokens += sum(post.length for post in posts)
        of_windows = iter(self.body([window for post in posts for window in post.windows]))
        return [torch.cat([next(of_windows) for _ in post.windows]) for post in posts]

    def batch_loss(self, batch: Sequence[LabelledPost], step_weight: float) -> Tensor:
        losses = [
            self.heads[task].loss(states, example.post, target)
            for example, states in zip(batch, self.states([example.post for example in batch]), strict=True)
            for task, target in example.targets.items()
        ]
        return torch.stack(losses).sum() / step_weight

    def set_gradients(self, step: Sequence[LabelledPost]) -> float:
        with self.body.training_attention():
            return super().set_gradients(step)

    def with_users(self, examples: list[LabelledPost], posts: pd.DataFrame) -> list[LabelledPost]:
        of_post, users = dict(zip(posts.index, examples, strict=True)), []
        for timeline in timelines_of(posts) if self.user_heads else ():
            of_last, tokenised = of_post[timeline[-1]].targets, [of_post[row_id].post for row_id in timeline]
            targets = {task: of_last.pop(task) for task in self.user_heads if task in of_last}
            users.append(LabelledUser(max(tokenised, key=lambda post: post.length), targets, posts=tokenised))
        return [*examples, *users]

    def batches_of(self, user: LabelledUser) -> list[list[Tokenised]]:
        return [[user.posts[index] for index in indices] for indices in self.batches(user.posts)]

    def add_gradients(self, step: Sequence[LabelledPost], step_weight: float) -> float:
        posts = [example for example in step if not isinstance(example, LabelledUser)]
        total = super().add_gradients(posts, step_weight)
        gpus = [device for device in self.devices if device.type == "cuda"]
        for user in step:
            if isinstance(user, LabelledUser):
                total += add_user_gradients(
                    user, self.user_heads, self.batches_of(user), self.states, 1 / step_weight, gpus
                )
        return total

    def read(
        self, posts: Sequence[Tokenised], advance: Callable[[int], None] = lambda count: None
    ) -> dict[str, list[Output]]:
        pays = self.in_int8 or sum(post.length for post in posts) >= FEWEST_MERGED_TOKENS
        with self.body.merged(in_int8=self.in_int8) if pays else nullcontext():
            return super().read(posts, advance)

    def batch_outputs(self, batch: Sequence[Tokenised]) -> dict[str, list[Output]]:
        states = list(map(finite, self.states(batch)))
        return {task: list(map(head.read, states, batch)) for task, head in self.heads.items()}

    def _trained(self) -> dict[str, Tensor]:
        adapter = get_peft_model_state_dict(self.body.model, save_embedding_layers=False)
        return adapter | self.layers.state_dict(prefix=HEADS_PREFIX)

    def save(self, folder: Path, revision: str | None) -> None:
        config_file, weights_file = ADAPTER_FILES
        config = portable_config(self.body.model, self.settings, revision)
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
