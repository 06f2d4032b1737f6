"""The check for a collapsed training, by how the model fits its own training posts."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from torch.special import entr

# Training that works widens the features' spread, to 1.2 to 2.5 times the frozen backbone's in our runs, with
# shuffled labels too. Runs that collapsed ended below 0.4.
COLLAPSED_SPREAD = 0.7
# Multiples of the base rates' loss: above the first a model is no better than they are, and above the second
# clearly worse. The margin, in nats, allows for labels that hardly occur among the posts.
UNINFORMED_LOSS, DIVERGED_LOSS, LOSS_MARGIN = 0.95, 1.25, 0.1


@dataclass(frozen=True)
class LayerFit:
    """The loss of one linear layer on some rows, and the spread of its features."""

    # Of its standardised features, over the rows. It is 1 as training begins.
    spread: float
    loss: float
    base_rate_loss: float

    @classmethod
    def of(cls, features: Tensor, logits: Tensor, targets: Tensor) -> "LayerFit":
        """Measure the fit. `targets` holds each row's class, or else [rows, logits] of yes or no."""
        if targets.ndim == 1:
            loss, entropy = cross_entropy(logits, targets), entr(targets.bincount() / len(targets)).sum()
        else:
            loss, rates = binary_cross_entropy_with_logits(logits, targets), targets.mean(dim=0)
            entropy = (entr(rates) + entr(1 - rates)).mean()
        return cls(features.std(dim=0).mean().item(), loss.item(), entropy.item())


def sign_of_collapse(fits: Sequence[LayerFit]) -> str | None:
    """Describe the collapse, if there is one.

    Labels that cannot be learnt are no collapse: the features stay varied, and the loss does not rise.
    """
    if any(not fit.loss <= DIVERGED_LOSS * fit.base_rate_loss + LOSS_MARGIN for fit in fits):
        return "the model predicts its own training posts worse than the labels' base rates do"
    if all(fit.spread < COLLAPSED_SPREAD and fit.loss > UNINFORMED_LOSS * fit.base_rate_loss for fit in fits):
        return "all posts now look alike to the model"
    return None
