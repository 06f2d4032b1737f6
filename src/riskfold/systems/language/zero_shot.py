"""A language model as it comes, asked the same prompts as an adapter."""

from typing import Any, Literal

from riskfold.systems.base import Traits
from riskfold.systems.language.system import LanguageModel
from riskfold.systems.pretrained import PretrainedEntry
from riskfold.systems.workspace import Scorer, Workspace


class ZeroShotEntry(PretrainedEntry):
    """The keys of a zero-shot system."""

    kind: Literal["zero_shot"] = "zero_shot"
    """Prompts a language model without training it."""


class ZeroShot(LanguageModel):
    """The control for training: the backbone alone."""

    entry: ZeroShotEntry
    traits = Traits(per_fold=False, prompted=True)

    def result_settings(self) -> dict[str, Any]:
        return super().result_settings() | {"max_post_tokens": self.max_post_tokens}

    def summary(self, script_tokens: bool) -> str:
        return "a pretrained language model that was prompted with each task, with no training (zero-shot)"

    def open(self, work: Workspace) -> Scorer:
        from riskfold.systems.language.engine import LanguageScorer, load_backbone

        return LanguageScorer(self, work, load_backbone(self, work))
