"""The phrases in the cells of a spans task."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

from riskfold.core.codebook import GAP_WORDS, NOT_ANNOTATED, SpansTask, spelling_key
from riskfold.core.evidence import Evidence
from riskfold.core.metrics import by_characters
from riskfold.core.phrases import Span, locate_each, text_key
from riskfold.core.reading import OffsetUnit
from riskfold.data.cells.counting import Offsets, Quote
from riskfold.data.cells.offsets import (
    MarkedPhrase,
    listed_marks,
    lists_indices,
    runs,
    stored_text,
    typed_offsets,
    unix_lines,
    whole_numbers,
)
from riskfold.data.faults import BadCell
from riskfold.data.files.grid import Cell
from riskfold.data.files.lists import OTHER_LIST, parse_list

# A list of quoted phrases, whole or cut off; of unquoted ones; or of offsets.
LIST = re.compile(
    r"""[\[(]\s*(['"].*['"]\s*,?\s*)?[\])]$|\[\s*['"][^\]]*$|\[[^\[\],]*,[^\[\]]*\]$|\[\s*[\[({].*[\])}]\s*\]$""",
    re.DOTALL,
)
# NumPy prints only the ends of a long array.
CUT_ARRAY = re.compile(r"\[[0-9\s]+\.\.\.[0-9\s]+\]")
ONE_OBJECT = re.compile(r"""\{\s*['"].*}""", re.DOTALL)
# As a workbook stores one, and as it is saved in CSV: 04-Dec, Apr-25, 4/12/2026.
DATE = re.compile(
    r"\d{4}-\d\d-\d\d( [\d:]+)?|\d\d?[-. ]+[^\W\d]{3,4}\.?|[^\W\d]{3,4}[-. ]+\d\d|\d\d?([/.])\d\d?\2\d{2,4}"
)
BULLET = re.compile(r"\s*(?:[-*•]|[0-9]{1,2}[.)])\s+")
# On each side of a line break: the words that are looked up in the post.
WORDS_AT_BREAK = 2


class FileEvidence(Evidence):
    """The evidence in one cell, with the text that it counts in: another file's post may differ from it."""

    def __init__(
        self, post: str, phrases: Iterable[str], exact: Iterable[Span], loose: Sequence[str]
    ) -> None:
        """Take the `exact` spans that the file gives, and look up the `loose` phrases in the post."""
        located = locate_each(post, loose)
        super().__init__(phrases, [*exact, *located.spans])
        self.post, self.unlocated = post, located.unlocated


def same_but_for_spaces(text: str, other: str) -> bool:
    return "".join(text.split()) == "".join(other.split())


def placed_in(post: str, answer: Any) -> Any:
    """Return the answer, with any evidence moved from its own file's copy of the post to this one.

    Places carry over if the two differ only in white space. Otherwise the phrases are looked up.
    """
    if not isinstance(answer, FileEvidence) or answer.post == post:
        return answer
    if not same_but_for_spaces(answer.post, post):
        return FileEvidence(post, answer, [], list(answer))
    moved = dict(zip(_not_spaces(answer.post), _not_spaces(post), strict=True))
    marked = ([moved[index] for index in range(*span) if index in moved] for span in answer.spans)
    evidence = FileEvidence(post, answer, [(run[0], run[-1] + 1) for run in marked if run], [])
    evidence.unlocated = answer.unlocated
    return evidence


def _not_spaces(text: str) -> list[int]:
    return [index for index, char in enumerate(text) if not char.isspace()]


class EvidenceReader:
    """A reader for one column of evidence, all of whose offsets count in one way."""

    def __init__(
        self, task: SpansTask, rows: Sequence[tuple[Cell, str | None]], unit: OffsetUnit | None = None
    ) -> None:
        """Inspect `rows`: each cell, with its post as the file has it."""
        self._task = task
        self.lists_indices = lists_indices(cell for cell, _ in rows)
        marked = []
        for cell, post in rows:
            # Most cells hold only words. A bad one is refused when it is read.
            if post is not None and (isinstance(cell, list) or re.search("[0-9]", cell)):
                with suppress(BadCell):
                    marked += [(post, mark) for mark in self._marks(cell, post) if mark.span]
        self.offsets = Offsets(marked, unit, may_cut_words=self.lists_indices)
        # How many of the spans that were read had cut a word.
        self.widened = 0

    def read(self, cell: Cell, post: str | None) -> list[str]:
        """Return the cell's phrases: as `FileEvidence`, if they are scored by characters and have a post."""
        quotes = [self.offsets.quote(mark, post) for mark in self._marks(cell, post)]
        self.widened += sum(quote.is_widened for quote in quotes)
        phrases = _phrases(quotes, self._task)
        if post is None or not by_characters(self._task):
            return phrases
        exact = [quote.span for quote in quotes if quote.span and quote.span[0] < quote.span[1]]
        loose = _phrases([quote for quote in quotes if not quote.span], self._task)
        return FileEvidence(stored_text(post), phrases, exact, loose)

    def _marks(self, cell: Cell, post: str | None) -> list[MarkedPhrase]:
        if self.lists_indices and (indices := whole_numbers(cell)):
            return [MarkedPhrase(span=span) for span in runs(indices)]
        return listed_marks(cell) if isinstance(cell, list) else _from_text(cell, self._task, post)


def _phrases(quotes: list[Quote], task: SpansTask) -> list[str]:
    stripped = (stored_text(quote.text) for quote in quotes)
    none = task.none_word.casefold()
    return [phrase for phrase in stripped if phrase and phrase.casefold() not in (none, f"{none}.")]


def needs_post(cell: Cell) -> bool:
    """Return whether the cell may be misread without its post."""
    if isinstance(cell, list) or LIST.match(cell := cell.strip()):
        return False
    return "\n" in unix_lines(cell) or bool(typed_offsets(cell))


def _from_text(cell: str, task: SpansTask, post: str | None) -> list[MarkedPhrase]:
    text = cell.strip()
    # "10-15" can be words of the post.
    spans = typed_offsets(text)
    if not spans and len(numbers := whole_numbers(text)) == 2:
        return listed_marks(numbers)
    if spans and post is not None and not all(part.strip() in post for part in text.split(task.separator)):
        return [MarkedPhrase(span=span) for span in spans]
    if LIST.match(text) or OTHER_LIST.fullmatch(text) or CUT_ARRAY.fullmatch(text):
        return listed_marks(parse_list(text))
    if ONE_OBJECT.fullmatch(text):
        return listed_marks(parse_list(f"[{text}]"))
    if post is not None and DATE.fullmatch(text) and text not in post:
        raise BadCell("this is a date, which a spreadsheet may have made of offsets; write them as [[4, 12]]")
    if (key := spelling_key(text)) in {*GAP_WORDS, "-"} and key != spelling_key(task.none_word):
        raise BadCell(
            f"{text!r} could mean no evidence or not annotated; write {task.none_word!r} or {NOT_ANNOTATED!r}"
        )
    if task.preamble_end:
        text = re.split(re.escape(task.preamble_end), text, flags=re.IGNORECASE)[-1]
    parts = unix_lines(text).split(task.separator)
    if post is not None:
        parts = [phrase for part in parts for phrase in _split_lines(part, post)]
    return [MarkedPhrase(part) for part in parts]


def _split_lines(part: str, post: str) -> list[str]:
    """Split phrases at line breaks, except where the post has the words around one in a row."""
    lines = list(re.finditer(r"\S.*", part))
    if len(lines) < 2:
        return [part]
    text, starts = text_key(post), [0]
    for before, after in pairwise(lines):
        words = [*before[0].split()[-WORDS_AT_BREAK:], *after[0].split()[:WORDS_AT_BREAK]]
        if text_key(" ".join(words)) not in text:
            starts.append(after.start())
    phrases = [part[start:end] for start, end in pairwise([*starts, len(part)])]
    if len(phrases) > 1 and all(map(BULLET.match, phrases)):
        return [BULLET.sub("", phrase, count=1) for phrase in phrases]
    return phrases
