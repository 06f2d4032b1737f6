"""Argilla's exports and lists of votes, in which one cell holds several annotators' answers."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest
from typing import Any, NamedTuple

from riskfold.core.codebook import GAP_WORDS, NOT_ANNOTATED, ChoiceTask, spelling_key
from riskfold.data.faults import DataFinding
from riskfold.data.files.fields import nested_names, with_fields
from riskfold.data.files.grid import Annotation, Cell, Sheet, as_cell, header_key, is_blank, objects
from riskfold.data.files.lists import listed_items
from riskfold.data.tools.roles import Roles
from riskfold.data.tools.statuses import LEFT_OUT, is_unusable

# The names that Argilla gives the responses to a question, in a flat export and in a nested one.
RESPONSES = re.compile(r"(?P<flat>.+)\.responses|responses\.(?P<nested>[^.]+)", re.IGNORECASE)


class Response(NamedTuple):
    """One annotator's answer to one question."""

    value: Any
    annotator: Any = None
    status: Any = None


def question_of(column: str) -> str:
    """Return the name of the question that a column of responses answers."""
    return (match["flat"] or match["nested"]) if (match := RESPONSES.fullmatch(column)) else column


def read(sheet: Sheet, roles: Roles) -> Sheet:
    """Read responses that name their annotators or have a status."""
    if not roles.wants_labels:
        return sheet
    whole = with_fields(sheet, nested_names(sheet, "responses"))
    by_key = {header_key(name): name for name in whole.header}
    responses = {name: found for name in whole.header if (found := _responses(whole, name, by_key))}
    if not responses:
        return sheet
    for name in roles.codebook.tasks:
        matching = [column for column in responses if roles.is_spelling(question_of(column), name)]
        header = roles.header(whole, name)
        if matching and header not in responses and not (header and roles.is_named(name)):
            # This hides a column of that name that was imported with the posts.
            whole = whole.with_column(header := header or roles.spellings[name][0], whole.column(matching[0]))
            responses[header] = responses[matching[0]]
    headers = set(roles.task_headers(whole).values())
    if headers and headers.isdisjoint(responses):
        return sheet
    asked = {name: found for name, found in responses.items() if name in headers or not headers}
    if not any(response.status for rows in asked.values() for row in rows for response in row):
        sentence = "The responses have no status, so drafts and discarded ones count too"
        whole = whole.noting(
            DataFinding(sentence, advice="Argilla's to_datasets() keeps it.", for_tables=True)
        )
    return replace(
        _row_for_each(roles.borrow(whole, post="text", row_id="id"), asked), answer_columns=[*asked]
    )


def _responses(sheet: Sheet, name: str, headers: dict[str, str]) -> list[list[Response]]:
    """Return each row's responses, if the column holds such. `headers` go by their keys."""
    siblings = [headers.get(header_key(f"{name}.{part}"), f"{name}.{part}") for part in ("users", "status")]
    if any(map(sheet.has, siblings)):
        columns = map(sheet.column, [name, *siblings])
        return [list(_side_by_side(*cells)) for cells in zip(*columns, strict=True)]
    first = next((cell for cell in sheet.column(name) if cell and cell != "[]"), "")
    if not any({"value", "user_id"} <= response.keys() for response in objects(listed_items(first))):
        return []
    rows = (objects(listed_items(cell)) for cell in sheet.column(name))
    return [[response for item in items for response in _from_object(item)] for items in rows]


def _side_by_side(values: Cell, annotators: Cell, statuses: Cell) -> Iterator[Response]:
    about = listed_items(annotators), listed_items(statuses)
    if any(about):
        yield from map(Response._make, zip_longest(listed_items(values), *about))
    elif values and values != "[]":
        yield Response(values, annotators, statuses)


def _from_object(item: dict[str, Any]) -> Iterator[Response]:
    parts: list[Any] = [item.get(key) for key in ("value", "user_id", "status")]
    # Hugging Face's `Sequence` of objects is one object of lists.
    if isinstance(item.get("user_id"), list):
        yield from map(Response._make, zip_longest(*(listed_items(as_cell(part)) for part in parts)))
    else:
        yield Response(*parts)


def listed_votes(cell: Cell) -> list[str]:
    """Return the items of a list, or of a text such as `3, 3, 2`."""
    items = listed_items(cell) or ([] if isinstance(cell, list) else re.split("[,;|]", cell))
    return [text for item in items if (text := str(as_cell(item)).strip())]


def with_votes_apart(sheet: Sheet, roles: Roles) -> Sheet:
    """Return a row for each vote, where a choice's cells list several. A vote's place names its annotator."""
    votes = {}
    for name, task in roles.codebook.tasks.items():
        header = roles.header(sheet, name)
        if isinstance(task, ChoiceTask) and header and not roles.codebook.multi_hot_order(name):
            cells, known = sheet.column(header), roles.label_keys(name)
            # "1,0" can be a German spreadsheet's 1, and a label's name can hold a comma.
            listing = [cell for cell in cells if spelling_key(str(cell)) not in known]
            several = [items for items in map(listed_votes, listing) if len(items) > 1]
            is_one_hot = all(sorted(items) == ["0"] * (len(task.labels) - 1) + ["1"] for items in several)
            # Unless the user has asked for a vote, a few such cells are more likely mistakes.
            fewest = 0 if roles.codebook.reading.annotator else len(cells) / 4
            if len(several) > fewest and not is_one_hot:
                votes[header] = [list(map(_vote, listed_votes(cell))) for cell in cells]
    return _row_for_each(sheet, votes) if votes else sheet


def _vote(text: str) -> Response:
    return Response(None if spelling_key(text) in GAP_WORDS else text)


def _row_for_each(sheet: Sheet, responses: dict[str, list[list[Response]]]) -> Sheet:
    """Return the sheet with a row for each post and annotator. `responses` go by column, then by row."""
    indices = {name: sheet.header.index(name) for name in responses}
    rows, annotations, unusable, unanswered = [], [], [], []
    for position, (number, cells) in enumerate(sheet.rows):
        given = [
            (str(as_cell(response.annotator)) or str(place), indices[name], response)
            for name, of_rows in responses.items()
            for place, response in enumerate(of_rows[position], start=1)
        ]
        answers: dict[str, dict[int, Cell]] = {}
        for annotator, index, response in given:
            if not is_unusable(response.status) and not is_blank(value := as_cell(response.value)):
                answers.setdefault(annotator, dict.fromkeys(indices.values(), NOT_ANNOTATED))[index] = value
        unusable.append(any(is_unusable(response.status) for *_, response in given))
        unanswered.append(not answers)
        for annotator, answer in answers.items():
            rows.append((number, [answer.get(index, cell) for index, cell in enumerate(cells)]))
            annotations.append(Annotation(str(number), annotator))
    sheet = sheet.counting(unusable, f"post(s) have a {LEFT_OUT} answer, which was not read", for_tables=True)
    return replace(
        sheet.leaving_out(unanswered, "post(s) with no answer"), rows=rows, annotations=annotations
    )
