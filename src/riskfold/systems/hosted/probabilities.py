"""Label probabilities, from the log-probabilities of the tokens in a hosted model's reply.

A server lists the likeliest alternatives to each token that it wrote. Those that begin a label count for that
label, and the others are ignored, as a schema would forbid them. So it makes no difference whether the server
lists them before a schema is applied, as llama.cpp does, or after.
"""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from riskfold.core.codebook import ChoiceTask, LabelledTask, spelling_key
from riskfold.systems.hosted.replies import TRUTH, json_part

# A string, or a sign that opens or closes a value or follows a key.
JSON_SIGN = re.compile(rb'"(?:[^"\\]|\\.)*"|[\[\]{}:]')
# For a label that the server lists nowhere, if those that it lists leave nothing.
LEAST_WEIGHT = 1e-12
# Only an endless run of white space takes more tokens to tell the labels apart.
MAX_VALUE_TOKENS = 200

# For each possible answer: the ways to write it in JSON, in lower case.
Spellings = Mapping[str, set[bytes]]


@dataclass(frozen=True)
class Token:
    """A token of a reply. Its text is bytes, since a token can end within a character."""

    text: bytes
    probability: float
    # The others that the server lists for its place, each with its probability.
    alternatives: list[tuple[bytes, float]]

    @property
    def unlisted(self) -> float:
        """Return the probability assumed for an unlisted token: half of the most that it can have."""
        listed = [self.probability, *(probability for _, probability in self.alternatives)]
        return max(LEAST_WEIGHT, min(*listed, 1 - sum(listed)) / 2)


def label_probabilities(
    text: str, logprobs: Sequence[Any], name: str, task: LabelledTask
) -> list[float] | None:
    """Return the probabilities behind a reply's valid answer, or None if the tokens do not spell it."""
    tokens, part = list(map(_token, logprobs)), json_part(text).encode(errors="replace")
    # The tokens can begin with reasoning that the server has taken out of the text.
    offset = b"".join(token.text for token in tokens).rfind(part)
    if offset < 0:
        return None
    starts = {keys: offset + start for keys, start in _value_starts(part)}
    key = spelling_key(name)
    if isinstance(task, ChoiceTask):
        spellings = {label: _spellings(label) for label in task.labels}
        shares = _shares(_from_byte(tokens, starts.get((key,), offset)), spellings)
        return [shares[label] for label in task.labels] if shares else None

    yes_or_no: dict[str, set[bytes]] = {"yes": set(), "no": set()}
    for word, is_present in TRUTH.items():
        yes_or_no["yes" if is_present else "no"] |= _spellings(word)
    present = []
    for label in task.labels:
        if not (shares := _shares(_from_byte(tokens, starts[key, spelling_key(label)]), yes_or_no)):
            return None
        present.append(shares["yes"])
    return present


def _token(stored: Sequence[Any]) -> Token:
    """Read an item of `Reply.logprobs`."""
    (text, probability), *listed = [(text.encode("latin-1"), math.exp(logprob)) for text, logprob in stored]
    texts = [other for other, _ in listed]
    if text in texts:
        del listed[texts.index(text)]
    elif any(probability > other for _, other in listed):
        # The list lacks a token that belongs in it, so it is another token's. llama.cpp joins the tokens of
        # one character, and keeps only the last one's list.
        listed = []
    return Token(text, probability, listed)


def _value_starts(part: bytes) -> Iterator[tuple[tuple[str, ...], int]]:
    """Yield each value of a JSON object, at any depth, as its keys and the byte after its colon."""
    keys: list[str] = []
    last_string = b""
    for sign in JSON_SIGN.finditer(part):
        match sign[0]:
            case b"{" | b"[":
                keys.append("")
            case b"}" | b"]":
                keys.pop()
            case b":":
                keys[-1] = spelling_key(json.loads(last_string))
                yield tuple(keys), sign.end()
            case string:
                last_string = string


def _from_byte(tokens: Sequence[Token], start: int) -> list[Token]:
    """Return the tokens from this byte on. One that begins earlier is cut, as are its alternatives."""
    for index, token in enumerate(tokens):
        if start < len(token.text):
            lead = token.text[:start]
            # One with another lead becomes a comma, which begins no label. It still counts as listed.
            alternatives = [
                (text[start:] if text.startswith(lead) else b",", probability)
                for text, probability in token.alternatives
            ]
            first = Token(token.text[start:], token.probability, alternatives)
            return [first, *tokens[index + 1 : index + MAX_VALUE_TOKENS]]
        start -= len(token.text)
    return []


def _spellings(label: str) -> set[bytes]:
    # `bytes.lower` knows only ASCII.
    cases = {label, label.lower(), label.capitalize()}
    written = {json.dumps(case, ensure_ascii=escaped) for case in cases for escaped in (False, True)}
    if re.fullmatch(r"true|false|-?[0-9]+(\.[0-9]+)?", label.lower()):
        written.add(label)
    return {text.encode().lower() for text in written}


def _fitting(written: bytes, spellings: Spellings) -> list[str]:
    """Return the answers that a value which begins like this can still turn out to be."""
    written = re.sub(rb'^\s*("?)\s*', rb"\1", written).lower()

    def fits(spelling: bytes) -> bool:
        if not written.startswith(spelling):
            return spelling.startswith(written)
        # 1 is not 10 or 1.5.
        return spelling.endswith(b'"') or not re.match(rb"[\w.]", written[len(spelling) :])

    return [answer for answer, ways in spellings.items() if any(map(fits, ways))]


def _shares(tokens: Sequence[Token], spellings: Spellings, written: bytes = b"") -> dict[str, float] | None:
    """Return each answer's probability, given the start of the value that is `written` before the tokens."""
    if len(spellings) == 1:
        return dict.fromkeys(spellings, 1.0)
    if not (spellings and tokens):
        return None
    token = tokens[0]
    fitting = _fitting(written + token.text, spellings)
    if len(fitting) < len(spellings) and not token.alternatives:
        return None
    later = _shares(tokens[1:], {answer: spellings[answer] for answer in fitting}, written + token.text)
    if not later:
        return None

    weights = {answer: token.probability * later.get(answer, 0) for answer in spellings}
    undecided = []
    for text, probability in token.alternatives:
        answers = _fitting(written + text, spellings)
        if len(answers) == 1:
            weights[answers[0]] += probability
        elif 1 < len(answers) < len(spellings):
            undecided.append((answers, probability))
    # Nothing says how these would have gone on, so they are shared out as the rest is.
    known = {answer: weight or token.unlisted for answer, weight in weights.items()}
    for answers, probability in undecided:
        for answer in answers:
            weights[answer] += probability * known[answer] / sum(known[other] for other in answers)
    weights = {answer: weight or token.unlisted for answer, weight in weights.items()}
    return {answer: weight / sum(weights.values()) for answer, weight in weights.items()}
