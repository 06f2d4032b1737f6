"""Greedy decoding. generate() would apply the model's stored repetition penalty.

Evidence is copied, so the post itself drafts the next tokens, and one pass checks them all. A drafted
token is kept only if the model would have written it: drafts change the number of passes, not the text.
"""

from collections.abc import Collection
from itertools import islice

from riskfold.llm.decoding import Batch, finite

LONGEST_DRAFT = 8
# A pass over about this many tokens costs little more than one over a single token.
TOKENS_PER_PASS = 128
MATCHED_TOKENS = 3


def generate(
    batch: Batch,
    questions: list[list[int]],
    stop_tokens: Collection[int],
    most_tokens: int,
    longest_draft: int,
) -> list[list[int]]:
    written: list[list[int]] = [[] for _ in questions]
    active, rows = list(range(len(questions))), questions
    drafts: list[list[int]] = [[] for _ in questions]
    while True:
        picks = iter(finite(batch.extend(rows, drafts)).argmax(dim=-1).tolist())
        going, rejected = [], []
        for row, (index, drafted) in enumerate(zip(active, drafts, strict=True)):
            predicted, text = list(islice(picks, len(drafted) + 1)), written[index]
            for accepted, token in enumerate(predicted):
                if token in stop_tokens or len(text) == most_tokens:
                    break
                text.append(token)
                if drafted[accepted : accepted + 1] != [token]:
                    if len(text) < most_tokens:
                        going.append(row)
                    break
            rejected.append(len(drafted) - accepted)
        batch.retract(rejected)
        if not going:
            return written
        if len(going) < len(active):
            batch.keep(going := _filling_gaps(going))
            active = [active[row] for row in going]
        size = min(longest_draft, TOKENS_PER_PASS // len(active))
        rows = [written[index][-1:] for index in active]
        drafts = [draft(questions[index], written[index], size) for index in active]


def draft(source: list[int], written: list[int], size: int) -> list[int]:
    """Return what follows in the source where it best matches the last tokens written."""
    ends = [place + 1 for place, token in enumerate(source) if token == written[-1]]
    for length in range(2, MATCHED_TOKENS + 1):
        ends = [end for end in ends if source[:end][-length:] == written[-length:]] or ends
    return source[ends[0] : ends[0] + size] if ends else []


def _filling_gaps(rows: list[int]) -> list[int]:
    """Order the rows so that the last fill the places of those that ended, and no other cache moves."""
    staying, spare = set(rows), list(rows)
    return [place if place in staying else spare.pop() for place in range(len(rows))]
