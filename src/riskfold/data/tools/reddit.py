"""Reddit's dumps: a submission has a `title` and a `selftext`, and a comment has a `body`."""

from collections.abc import Iterable

from riskfold.data.faults import DataFinding
from riskfold.data.files.grid import Cell, Sheet
from riskfold.data.tools import doccano
from riskfold.data.tools.roles import Roles

# In place of a text or an author.
PLACEHOLDERS = frozenset(
    {
        "[deleted]",
        "[removed]",
        "[deleted by user]",
        "[ removed by reddit ]",
        "[ removed by moderator ]",
        "[ removed by reddit on account of violating the [content policy](/help/contentpolicy). ]",
    }
)
TEXT_COLUMNS = ("title", "selftext", "body")


def is_placeholder(text: str) -> bool:
    return text.strip().casefold() in PLACEHOLDERS


def read(sheet: Sheet, roles: Roles) -> Sheet:
    if not (sheet.has("selftext") or sheet.has("body", "author")):
        return sheet
    if roles.wants_post(sheet) and sheet.has("text") and any(map(sheet.has, doccano.ANSWER_COLUMNS)):
        # A dump that went through doccano: `text` is what was annotated, and what offsets count in.
        return doccano.read(roles.borrow(sheet, post="text", row_id="id", user="author"), roles)
    if roles.wants_post(sheet):
        sheet = _join(sheet, [name for name in TEXT_COLUMNS if sheet.has(name)], roles)
        return roles.borrow(sheet, row_id="id", user="author")
    if roles.header(sheet, "post") == "selftext" and sheet.has("title"):
        return sheet.noting(
            DataFinding("The posts' titles are not read", advice="To read them, map post to title+selftext.")
        )
    return sheet


def join_named_columns(sheet: Sheet, roles: Roles) -> Sheet:
    """Return the sheet with its post, if that is mapped to several columns, as in `title+selftext`."""
    columns = [sheet.named([name]) for name in roles.spellings["post"][0].split("+")]
    if roles.header(sheet, "post") or len(columns) < 2 or not all(columns):
        return sheet
    return _join(sheet, [names[0] for names in columns], roles)


def joined_post(cells: Iterable[Cell]) -> str:
    """Return one row's cells as a post: a paragraph each, without blanks and placeholders."""
    return "\n\n".join(text for text in map(str, cells) if text.strip() and not is_placeholder(text))


def _join(sheet: Sheet, columns: list[str], roles: Roles) -> Sheet:
    """Return the sheet with these columns as its post, and with the count of placeholders."""
    rows = [list(map(str, cells)) for cells in zip(*map(sheet.column, columns), strict=True)]
    posts = list(map(joined_post, rows))
    removed = [any(map(is_placeholder, row)) for row in rows]
    emptied = [flag and not post for flag, post in zip(removed, posts, strict=True)]
    sheet = sheet.counting(
        [flag and bool(post) for flag, post in zip(removed, posts, strict=True)],
        "post(s) have a placeholder such as [removed] or [deleted], which was left out of their text",
    )
    # Where no post may be left out, a placeholder is all that there is to answer.
    posts = [post or next(filter(is_placeholder, row), "") for post, row in zip(posts, rows, strict=True)]
    sheet = sheet.with_column(roles.spellings["post"][0], posts)
    if roles.wants_labels:
        return sheet.leaving_out(emptied, "post(s) with only a placeholder")
    return sheet.counting(emptied, "post(s) only say [removed] or the like, so their answers mean nothing")
