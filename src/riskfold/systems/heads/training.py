"""Training in two stages: the heads on the frozen backbone, then the heads and the adapter together.

Heads that start at random would first bend the backbone's features out of shape, which few posts cannot
mend (Kumar et al., arXiv:2202.10054).
"""

import logging
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from riskfold.core.errors import Refusal
from riskfold.llm.decoding import finite
from riskfold.llm.training import Outcome, plan_steps, write_losses
from riskfold.systems.devices import timed
from riskfold.systems.heads.collapse import sign_of_collapse
from riskfold.systems.heads.layers import PooledHead
from riskfold.systems.heads.model import HeadsModel
from riskfold.systems.heads.network import LabelledPost, NetworkRun
from riskfold.systems.heads.recipe import FITTED_POSTS
from riskfold.systems.heads.users import LabelledUser
from riskfold.systems.heads.windows import Tokenised
from riskfold.systems.pretrained import SMOKE_STEPS
from riskfold.systems.workload import TRAINING_WORK
from riskfold.systems.workspace import Workspace

log = logging.getLogger(__name__)

# The most tokens that the first stage holds in memory.
FITTED_TOKENS = 12000
# A sample of so many posts has at least this share as many users, however much those wrote.
FEWEST_USERS_PER_POST = 0.2
# The first stage's C, times the number of features. A close fit leaves the adapter no error to learn from,
# so it suits only a run that is too short for the adapter to learn much.
CLOSE_FIT, LOOSE_FIT, SHORT_RUN_STEPS = 3.0, 0.3, 300
# Adam moves all of a head's weights at once, so its rate is the recipe's times this, over the width.
HEAD_RATE_WIDTH = 12
# The training posts on which a collapse is looked for, and the fewest that can show one.
JUDGED_POSTS, FEWEST_JUDGED_POSTS = 100, 20


def _samples(
    model: HeadsModel, examples: Sequence[LabelledPost], posts: int
) -> Iterator[tuple[PooledHead, list[Tensor]]]:
    """Yield each head with its features and targets, of up to so many random posts."""
    model.eval()
    order = random.Random(model.recipe.seed).sample(examples, len(examples))
    drawn = {task: [example for example in order if task in example.targets][:posts] for task in model.heads}
    for task, of_users in model.user_heads.items():
        yield of_users, _user_samples(model, task, drawn.pop(task), posts)
    shares = {task: FITTED_TOKENS / sum(example.post.length for example in drawn[task]) for task in drawn}
    chosen = {task: set(map(id, drawn[task])) for task in drawn}
    needed = [example for example in order if any(id(example) in ids for ids in chosen.values())]
    torch.manual_seed(model.recipe.seed)
    samples = defaultdict(list)
    for indices in model.batches([example.post for example in needed]):
        batch = [needed[index] for index in indices]
        for example, states in zip(batch, model.states([example.post for example in batch]), strict=True):
            for task, target in example.targets.items():
                if id(example) in chosen[task]:
                    sample = model.heads[task].sample(finite(states), example.post, target, shares[task])
                    samples[task].append([tensor.cpu() for tensor in sample])
    for task in drawn:
        yield model.heads[task], [torch.cat(parts) for parts in zip(*samples.pop(task), strict=True)]


def _user_samples(model: HeadsModel, task: str, users: Sequence[LabelledPost], posts: int) -> list[Tensor]:
    """Return the first users' features, targets and numbers of posts. They have about so many posts."""
    features, targets, sizes = list[Tensor](), list[Tensor](), list[int]()
    for user in users:
        assert isinstance(user, LabelledUser)
        if len(features) >= posts and len(sizes) >= posts * FEWEST_USERS_PER_POST:
            break
        for batch in model.batches_of(user):
            features += [model.heads[task].post_features(states).cpu() for states in model.states(batch)]
        targets.append(user.targets[task].cpu())
        sizes.append(len(user.posts))
    return [torch.stack(features), torch.stack(targets), torch.tensor(sizes)]


@torch.no_grad()
def start_heads(model: HeadsModel, examples: Sequence[LabelledPost], inverse_penalty: float) -> None:
    """Run the first stage: fit each head to the frozen backbone's states."""
    with model.body.merged():
        for head, samples in _samples(model, examples, FITTED_POSTS):
            head.start(samples, inverse_penalty if model.entry.start_from_fit else None)


@torch.no_grad()
def refuse_collapse(model: HeadsModel, examples: Sequence[LabelledPost], rate: float) -> None:
    if len(examples) < FEWEST_JUDGED_POSTS:
        return

    def sample() -> list[tuple[PooledHead, list[Tensor]]]:
        with model.body.merged():
            return list(_samples(model, examples, JUDGED_POSTS))

    samples = model.run(sample)
    if sign := sign_of_collapse([fit for head, of_head in samples for fit in head.fits(of_head)]):
        raise Refusal(
            f"Training collapsed: {sign}. Its learning rate was {rate:.2g}. Give this system a lower one, "
            f"as with training: {{learning_rate: {rate / 3:.1e}}}."
        )


class HeadsRun(NetworkRun):
    """The two stages of training. A checkpoint is always of the second."""

    _model: HeadsModel

    def __init__(
        self,
        model: HeadsModel,
        examples: Sequence[LabelledPost],
        steps: list[list[LabelledPost]],
        rate_factor: float = 1,
    ) -> None:
        """Set up the run. `rate_factor` scales the adapter's learning rate."""
        rate = model.recipe.learning_rate
        adapter = [weight for weight in model.body.parameters() if weight.requires_grad]
        groups = [
            {"params": adapter, "lr": rate * rate_factor},
            {"params": list(model.layers.parameters()), "lr": rate * HEAD_RATE_WIDTH / model.body.width},
        ]
        super().__init__(model, steps, model.recipe, groups)
        self._examples = examples

    def _begin(self) -> None:
        log.info("Fitting the heads to the frozen backbone's states of %d posts", len(self._examples))
        fit = CLOSE_FIT if len(self._steps) < SHORT_RUN_STEPS else LOOSE_FIT
        self._model.run(partial(start_heads, self._model, self._examples, fit))

    def _guarded(self, step: Callable[[], Outcome]) -> Outcome:
        return self._model.fast_paths.with_fallback(step)

    def state(self) -> dict[str, Any]:
        return super().state() | {"heads": self._model.layers.state_dict()}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._model.layers.load_state_dict(state["heads"])


def _posts(example: LabelledPost) -> list[Tokenised]:
    return example.posts if isinstance(example, LabelledUser) else [example.post]


def train_heads(model: HeadsModel, posts: pd.DataFrame, work: Workspace, rate_factor: float) -> None:
    recipe, examples = model.recipe, model.examples(posts)
    steps = plan_steps(examples, recipe.epochs, recipe.examples_per_step, recipe.seed)
    if work.is_smoke:
        examples.sort(key=lambda example: -example.post.length)
        of_each_task = [next(post for post in examples if task in post.targets) for task in model.heads]
        steps = [examples[: recipe.examples_per_step]] * SMOKE_STEPS
        examples = [*steps[0], *of_each_task]
    model.body.check_fast_paths([example.post for example in examples], training=True)
    with timed(TRAINING_WORK, model, work):
        write_losses(work.loss_log, HeadsRun(model, examples, steps, rate_factor).train(work.checkpoint))
    rate = recipe.learning_rate * rate_factor
    if not work.is_smoke:
        refuse_collapse(model, examples, rate)
    work.record.update(
        examples={task: sum(task in example.targets for example in examples) for task in model.heads},
        posts_cut=len({id(post) for example in examples for post in _posts(example) if post.is_cut}),
        learning_rate=rate,
    )
