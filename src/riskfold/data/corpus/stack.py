"""Stacking files that hold different posts."""

from collections.abc import Collection, Sequence

from riskfold.core.codebook import Codebook
from riskfold.core.errors import Refusal, refuse_if_any
from riskfold.data.cells.record import Record
from riskfold.data.corpus.mapping import lacking_roles
from riskfold.data.corpus.parts import LabelledPart, same_value

LACKING_COLUMN = (
    "stacked files each need every task. If this one was not annotated for a task, set the task to null "
    "under its columns; if the files hold the same posts, or one holds the users' labels, set data.join."
)


def stack(parts: Sequence[LabelledPart], codebook: Codebook, tasks: Collection[str]) -> None:
    """Read the parts, so that their kept rows together hold each id once."""
    for part in parts:
        required = {
            "post",
            *part.mapping.named_for_all,
            *part.mapping.spellings.keys() - codebook.roles.keys(),
        }
        part.read(required, ["row_id"], column_advice=LACKING_COLUMN if len(parts) > 1 else "")
        _check_tasks(part, codebook, tasks)
    if len(parts) == 1:
        return
    seen: dict[str, Record] = {}
    for number, part in enumerate(parts, start=1):
        if "row_id" not in part.file.roles:
            for record in part.file.records:
                record.values["row_id"] = f"{number}:{record.position}"
            part.report(
                f"There is no id column in {part.name}, so its ids are {number}:1, {number}:2 and so on"
            )
        _refuse_clashes(part, seen)
        refuse_if_any(f"{part.path} cannot be stacked (to join files, set data.join)", _repeats(part, seen))
    _report_users(parts)


def _check_tasks(part: LabelledPart, codebook: Codebook, tasks: Collection[str]) -> None:
    for task in tasks:
        lacking = lacking_roles(codebook, task, part.file.roles)
        if lacking == [task]:
            sentence = f"{task}: the {len(part.kept)} post(s) of {part.name} are not annotated"
            part.report(sentence, for_tables=True)
        elif lacking:
            raise Refusal(
                f"{part.key}.columns: a file must give all labels of {task}. "
                f"Map {', '.join(lacking)} too; if other files give them, set data.join."
            )


def _refuse_clashes(part: LabelledPart, seen: dict[str, Record]) -> None:
    """Refuse ids that stand for other posts in an earlier file: `data.repeated` would lose those posts."""
    clashes = [
        record
        for record in part.kept
        if (earlier := seen.get(record.values["row_id"]))
        and not same_value("post", earlier.values["post"], record.values["post"])
    ]
    if clashes:
        raise Refusal(
            f"{part.key}: {len(clashes)} id(s) belong to other posts in an earlier file "
            f"({part.name_rows(clashes)}). Give each post its own id, or set this file's "
            "columns.row_id to null, which numbers its rows. If they are the same posts, set data.join."
        )


def _repeats(part: LabelledPart, seen: dict[str, Record]) -> list[str]:
    if seen:
        return part.drop_repeats("row_id", seen)
    seen.update((record.values["row_id"], record) for record in part.kept)
    return []


def _report_users(parts: Sequence[LabelledPart]) -> None:
    if not any("user" in part.file.roles for part in parts):
        return
    earlier: set[str] = set()
    for part in parts:
        if "user" not in part.file.roles:
            part.report(f"There is no user column in {part.name}, so each of its posts is its own group")
            continue
        known = [record for record in part.kept if record.values["user"] in earlier]
        if names := {record.values["user"] for record in known}:
            sentence = (
                f"{len(names)} user name(s) of {part.name} are in an earlier file, and mean the same user"
            )
            part.report(sentence, known)
        earlier.update({record.values["user"] for record in part.kept} - {None})
