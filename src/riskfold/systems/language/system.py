"""A system that prompts a language model."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from riskfold.core.prompts import build_prompt
from riskfold.core.storage import digest
from riskfold.llm.chat import ChatFormat
from riskfold.systems.language.encoding import TaskEncoder
from riskfold.systems.language.workload import PromptedWorkload
from riskfold.systems.pretrained import LabelledPosts, Pretrained, Preview, decode
from riskfold.systems.workload import FactsOf

# The keys of `scoring` that matter to one kind of task alone.
READ_OUT_KEYS = {"max_new_tokens": "spans", "yes_above": "checklist"}


class LanguageModel(Pretrained):
    """A causal language model that answers the codebook's prompts, trained or not."""

    def result_settings(self) -> dict[str, Any]:
        prompts = {task: digest(asdict(build_prompt(self.codebook.tasks[task]))) for task in self.tasks}
        return self.entry.identity() | {"backbone": self.backbone_settings.identity(), "prompts": prompts}

    def read_out_settings(self) -> dict[str, Any]:
        kinds = {self.codebook.tasks[task].kind for task in self.tasks}
        unused = [key for key, kind in READ_OUT_KEYS.items() if kind not in kinds]
        return self.study.scoring.digested(without=[*unused, *self.study.scoring.neutral_keys])

    def workload(self, facts: FactsOf, labelled: pd.DataFrame) -> PromptedWorkload:
        tasks = {task: self.codebook.tasks[task] for task in self.tasks}
        return PromptedWorkload(facts(self.backbone), self.backbone_settings, self.training, tasks, labelled)

    def _encoder(self, chat: ChatFormat, task: str) -> TaskEncoder:
        return TaskEncoder(self.codebook.tasks[task], chat, self.max_post_tokens)

    def check_base_model(self, folder: Path) -> None:
        from riskfold.llm.loading import load_config
        from riskfold.systems.model_checks import require_causal

        super().check_base_model(folder)
        require_causal(load_config(folder))
        chat = ChatFormat.load(folder)
        for task in self.tasks:
            self._encoder(chat, task).check()
        if not chat.tokenizer.chat_template:
            print(
                f"{self.name}: its model has no chat template, so it is asked in plain text.", file=sys.stderr
            )

    def preview(self, folder: Path, task: str, posts: LabelledPosts) -> Preview | None:
        chat = ChatFormat.load(folder)
        encoder = self._encoder(chat, task)
        for post, gold in posts:
            if not self.traits.stores:
                return Preview(decode(chat.tokenizer, [*encoder.trunk, *encoder.question(post)]), "")
            if example := encoder.example(post, gold):
                # After another token, since a decoder may drop the space that a text starts with.
                start, taught = example.trunk[:1], [example.branch[answer] for answer in example.answers]
                return Preview(
                    decode(chat.tokenizer, [*example.trunk, *example.branch]),
                    decode(chat.tokenizer, [*start, *taught]).removeprefix(decode(chat.tokenizer, start)),
                )
        return None

    def seed_and_recipe(self) -> tuple[int, str] | None:
        if not self.traits.stores:
            return None
        recipe = [self.entry.kind, self.backbone, self.entry.mix, self.training.model_dump(exclude={"seed"})]
        return self.training.seed, repr(recipe)
