"""Version 0.1 gave some models the wrong tokens. Trial posts, encoded in both ways, tell which.

It put the answer after the generation prompt, and encoded each part of a conversation by itself.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from riskfold.core import storage
from riskfold.core.checksums import cache_folder, model_content
from riskfold.core.errors import Refusal
from riskfold.core.prompts import write_answer, write_phrases
from riskfold.llm.chat import ChatFormat
from riskfold.llm.chat_template import ANSWER, QUESTION, around, render
from riskfold.llm.tokenizer import has_vocabulary, load_tokenizer, plain_tokenizer
from riskfold.store.folder import ResultsFolder
from riskfold.study.backbone_files import hub_record
from riskfold.systems.language.encoding import TRIAL_PHRASES, TRIAL_POSTS, TaskEncoder
from riskfold.systems.pretrained import Pretrained

# In the record of every result whose tokens are those of the model's own template and tokenizer.
RIGHT_TOKENS = {"tokens_version": 2}
# transformers imports torch if it can, and planning never does.
WITHOUT_TORCH = "import pickle, sys; sys.modules['torch'] = None; print(pickle.load(sys.stdin.buffer)())"


class ReleasedEncoding:
    """0.1's encoding, for the tokenizer of one model."""

    def __init__(self, encoder: TaskEncoder) -> None:
        tokenizer = encoder.chat.tokenizer
        self._encoder, self._plain = encoder, plain_tokenizer(tokenizer)
        frame = [
            *around(render(tokenizer, QUESTION), QUESTION),
            around(render(tokenizer, QUESTION, ANSWER), ANSWER)[1],
        ]
        self._opening, self._handover, closing = (
            tokenizer.encode(text, add_special_tokens=False) for text in frame
        )
        ends = [token for token in closing if token in tokenizer.added_tokens_decoder]
        self._end = ends[0] if ends else tokenizer.eos_token_id

    def _encode(self, *parts: str) -> list[int]:
        return [token for part in parts for token in self._plain.encode(part).ids]

    def _conversation(self, post: str, answer_parts: list[str]) -> list[int]:
        prompt = self._encoder.prompt
        instruction = prompt.before_post.rstrip(" ")
        rest = prompt.before_post[len(instruction) :] + self._encoder.visible(post) + prompt.after_post
        question = self._encode(instruction, rest)
        return [*self._opening, *question, *self._handover, *self._encode(*answer_parts), self._end]

    def was_right(self) -> bool:
        """Return whether it gave the trial examples the tokens that they have today."""
        encoder, prompt, pairs = self._encoder, self._encoder.prompt, []
        for post in TRIAL_POSTS:
            if not prompt.slots:
                parts = [prompt.lead, write_phrases(TRIAL_PHRASES, prompt.none_word)]
                pairs.append((encoder.phrases_example(post, TRIAL_PHRASES), self._conversation(post, parts)))
                continue
            for picks in encoder.trial_picks():
                parts = [write_answer([slot], [pick]) for slot, pick in zip(prompt.slots, picks, strict=True)]
                pairs.append((encoder.slots_example(post, picks), self._conversation(post, parts)))
        # An example ends with the first token of its last answer.
        return all(
            [*now.trunk, *now.branch] == first[: len(now.trunk) + len(now.branch)] for now, first in pairs
        )


def had_wrong_tokens(system: Pretrained, model: Path) -> bool:
    """Return whether 0.1 gave this system other tokens than the model's own. This needs no torch."""
    if not has_vocabulary(model):
        return True
    if not system.traits.prompted:
        return False
    tokenizer = load_tokenizer(model)
    try:
        chat = ChatFormat(tokenizer)
        tasks = map(system.codebook.tasks.__getitem__, system.tasks)
        encoders = [TaskEncoder(task, chat, system.max_post_tokens) for task in tasks]
        for encoder in encoders:
            encoder.check()
        return not all(ReleasedEncoding(encoder).was_right() for encoder in encoders)
    except Refusal:
        return True


@cache
def remembered_verdict(system: Pretrained, folder: ResultsFolder) -> bool:
    """Return `had_wrong_tokens`, which takes seconds, from the cache. It is false while the model is gone."""
    settings = system.backbone_settings
    if (model := Path(settings.model).expanduser()).is_dir():
        model_id, needed = model_content(model), ["config.json"]
    elif record := storage.read_record(hub_record(folder.models, settings)):
        model, model_id = Path(record["folder"]), record["commit"]
        needed = [name for name in record["files"] if not name.endswith((".safetensors", ".bin"))]
    else:
        return False
    # A purge of scratch space can take some files and leave others.
    is_on_disk = all((model / name).is_file() for name in needed)
    if not system.traits.prompted:
        return is_on_disk and had_wrong_tokens(system, model)

    key = storage.digest([RIGHT_TOKENS, model_id, system.result_settings()["prompts"]])
    path = cache_folder() / "tokens" / f"{key}.json"
    if remembered := storage.read_record(path):
        return remembered["wrong"]
    if not is_on_disk:
        return False
    verdict = _without_torch(partial(had_wrong_tokens, system, model), settings.model)
    with suppress(OSError):
        storage.write_record(path, key, wrong=verdict)
    return verdict


def _without_torch(question: Callable[[], bool], model: str) -> bool:
    command = [sys.executable, "-P", "-c", WITHOUT_TORCH]
    same_modules = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    process = subprocess.run(command, input=pickle.dumps(question), capture_output=True, env=same_modules)
    if process.returncode:
        cause = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise Refusal(f"Cannot tell whether an earlier riskfold gave {model} the right tokens: {cause}")
    return process.stdout.split()[-1] == b"True"
