"""A count of the operators that a pass launches on a GPU. It runs on fake tensors, and so needs none."""

import argparse
from collections import Counter

import torch

from benchmarks.fake_cuda import Kernels, fake_backbone, fake_cuda
from riskfold.core.recipes import BackboneSettings, Training
from riskfold.gpu_check.random_models import SHAPES, qwen_config
from riskfold.llm.decoding import Trunk
from riskfold.llm.sizes import Shape

# As the cup's factors: the instruction, each post with its question, and the tokens between two answers.
TRUNK_TOKENS, POST_TOKENS, STEP_TOKENS = 425, 300, 8


@torch.no_grad()
def count_kernels(shape: Shape, posts: int) -> dict[str, Counter[str]]:
    """Count the kernels of the pass that reads the posts, and of a decoding pass."""
    counts = {}
    with fake_cuda():
        backbone = fake_backbone(qwen_config(shape), BackboneSettings(model="fake"))
        backbone.add_adapter(Training())
        backbone.model.eval()
        batch = Trunk(backbone, [0] * TRUNK_TOKENS).batch(STEP_TOKENS)
        for name, tokens in [("reading", POST_TOKENS), ("decoding", STEP_TOKENS)]:
            with backbone.exact_logits([1, 2]), Kernels() as kernels:
                batch.extend([[0] * tokens] * posts)
            counts[name] = kernels.counts
    return counts


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.kernels", description=__doc__)
    parser.add_argument("--model", choices=SHAPES, default="qwen2.5-72b")
    parser.add_argument("--posts", type=int, default=32)
    options = parser.parse_args()
    for name, counts in count_kernels(SHAPES[options.model], options.posts).items():
        print(
            f"{name}: {counts.total()}",
            *(f"  {key} {count}" for key, count in counts.most_common()),
            sep="\n",
        )


if __name__ == "__main__":
    main()
