"""Joining files that hold the same posts or users. The first gives the posts, and the others add labels."""

from collections.abc import Collection, Sequence

from riskfold.core.codebook import Codebook
from riskfold.core.errors import Refusal, refuse_if_any
from riskfold.data.cells.evidence import placed_in
from riskfold.data.cells.record import Record
from riskfold.data.corpus.mapping import label_roles, lacking_roles
from riskfold.data.corpus.parts import KEY_NAMES, LabelledPart, same_value
from riskfold.data.settings import Join

# Copies of a corpus differ in a few texts, by their encoding or cleaning. Shifted rows differ in nearly all.
MAX_DIFFERING_TEXTS = 0.5

# A row of the first file, and its partner in another.
Pairs = Sequence[tuple[Record, Record]]


def join(parts: Sequence[LabelledPart], on: Join, codebook: Codebook, tasks: Collection[str]) -> None:
    """Read the parts, and add the others' labels to the kept rows of the first."""
    first, *others = parts
    keys = [] if on == "position" else [on]
    required = {"post", *keys, *first.mapping.named_for_all & {"row_id", "order"}}
    advice = "the first of the joined files gives the posts, and each needs the column that data.join names."
    first.read(required, ["row_id", *["post"] * (on == "post")], column_advice=advice)
    # What the others' offsets count in, if they have no posts. A kept row comes last, and so wins.
    posts = {str(row.key(on)): row.text for row in [*first.file.records, *first.kept] if row.text}
    given = set(first.file.roles)
    # Beside the first file's users, another's may well be the annotators.
    ignored = given & {"user", "order"}
    if on == "post":
        ignored.add("row_id")
    if on == "user":
        if not codebook.has_user_task(tasks):
            raise Refusal("data.join: user is for tasks with `unit: user`, and the study runs none.")
        # One row stands for all of a user's posts, so it can give nothing that differs between them.
        ignored = {"row_id", "post", "order", *(first.mapping.codebook.tasks.keys() - _of_users(codebook))}
    for part in others:
        part.read(keys, keys, ignored, {} if on in ("post", "user") else posts, advice)
        pairs = _pair(first, part, on)
        _compare_texts(part, pairs, on)
        _add_labels(part, pairs, on)
        given.update(part.file.roles)
    _require_roles(parts, given, codebook, tasks)
    if "user" in given and (alone := [record for record in first.kept if "user" not in record.values]):
        first.report(f"No file names the user of {len(alone)} post(s), so each is its own group", alone)


def _of_users(codebook: Codebook) -> set[str]:
    """Return the roles that hold a user's label."""
    return {role for task in codebook.user_tasks for role in (task, *label_roles(codebook, task))}


def _pair(first: LabelledPart, part: LabelledPart, on: Join) -> Pairs:
    """Pair the rows of two files, and count those without a partner."""
    partners = {key: record for record in part.kept if (key := record.key(on))}
    pairs = [(record, partners[key]) for record in first.kept if (key := record.key(on)) in partners]
    if not pairs:
        raise Refusal(f"data.join: {part.path} shares no {KEY_NAMES[on]} with {first.path}.")
    if on == "position":
        _check_order(first, part, pairs)
    elif on == "row_id" and not any(partner.text for _, partner in pairs):
        _refuse_shifted_ids(first, part)

    # The partner of a row that was dropped from the first file is no stray.
    known = {record.key(on) for record in first.file.records}
    strays = [record for key, record in partners.items() if key not in known]
    lacking = [record for record in first.kept if record.key(on) not in partners]
    part.counts |= {"matched": len(pairs), "unmatched_rows": len(strays), "unmatched_posts": len(lacking)}
    if strays:
        advice = f"If they should match, compare how the two files write their {KEY_NAMES[on]}s."
        sentence = f"{len(strays)} row(s) of {part.name} match no post of the first, and were dropped"
        part.report(sentence, strays, advice, for_tables=True)
    if lacking:
        sentence = f"{len(lacking)} post(s) have no row in {part.name}, and so none of its labels"
        first.report(sentence, lacking, for_tables=True)
    return pairs


def _check_order(first: LabelledPart, part: LabelledPart, pairs: Pairs) -> None:
    if len(first.file.records) != len(part.file.records):
        raise Refusal(
            f"data.join: pairing by position needs as many rows in each file, but {first.path} has "
            f"{len(first.file.records)} and {part.path} has {len(part.file.records)}, without empty ones."
        )
    if "row_id" not in first.file.roles or "row_id" not in part.file.roles:
        return
    if moved := [partner for record, partner in pairs if record.key("row_id") != partner.key("row_id")]:
        raise Refusal(
            f"data.join: by position, {len(moved)} row(s) meet another id ({part.name_rows(moved)}). "
            f"Join on row_id, or set {part.key}.columns.row_id to null if its ids mean something else."
        )


def _refuse_shifted_ids(first: LabelledPart, part: LabelledPart) -> None:
    """Refuse ids from 0 beside ids from 1, which match nearly everywhere, and everywhere wrongly."""
    ours, theirs = ({record.key("row_id") or "" for record in side.file.records} for side in (first, part))
    if all(row_id.isdecimal() and len(row_id) < 19 for row_id in ours | theirs):
        numbers = set(map(int, theirs))
        if any({int(row_id) + shift for row_id in ours} == numbers for shift in (-1, 1)):
            raise Refusal(
                f"data.join: the ids of {part.path} are those of {first.path}, shifted by one. "
                "Give both the same ids, or give it a post column to check them by."
            )


def _compare_texts(part: LabelledPart, pairs: Pairs, on: Join) -> None:
    both = [(record, partner) for record, partner in pairs if partner.values.get("post")]
    differing = [
        partner
        for record, partner in both
        if not same_value("post", record.values["post"], partner.values["post"])
    ]
    part.counts["differing_texts"] = len(differing)
    if len(differing) > MAX_DIFFERING_TEXTS * len(both):
        raise Refusal(
            f"data.join: paired by {KEY_NAMES[on]}, {len(differing)} of {len(both)} rows have another text "
            f"than in the first file ({part.name_rows(differing)}). "
            f"If they are the same posts all the same, set {part.key}.columns.post to null."
        )
    if differing:
        sentence = f"{len(differing)} post(s) have another text in {part.name}; the first file's is used"
        part.report(sentence, differing)


def _add_labels(part: LabelledPart, pairs: Pairs, on: Join) -> None:
    """Fill in what the posts lack. Where two files annotate one post for a task, they must agree."""
    roles = [role for role in part.file.roles if role not in ("row_id", "post", on)]
    if not roles:
        part.report(f"Nothing that the study uses was found in {part.name}")
    if "user" in roles:
        part.report(f"The first file has no user column, so users are taken from {part.name}")
    problems = []
    for role in roles:
        conflicts = []
        for record, partner in pairs:
            earlier, added = record.values.get(role), placed_in(record.values["post"], partner.values[role])
            if earlier is None:
                record.values[role] = added
            elif added is not None and not same_value(role, earlier, added):
                conflicts.append(partner)
        if conflicts:
            problems.append(
                f"{role}: {len(conflicts)} post(s) have another answer in an earlier file "
                f"({part.name_rows(conflicts)}). "
                f"To use the earlier one, set {part.key}.columns.{role} to null"
            )
    refuse_if_any("data.join: the files disagree", problems)


def _require_roles(
    parts: Sequence[LabelledPart], given: set[str], codebook: Codebook, tasks: Collection[str]
) -> None:
    lacking = [role for task in tasks for role in lacking_roles(codebook, task, given)]
    if "user" not in given and any("user" in part.mapping.named_for_all for part in parts):
        lacking.append("user")
    problems = [
        f"no file has a column for {role}; name it under the columns of the file that gives it"
        for role in lacking
    ]
    problems += [
        f"one file gives all of {task}, and another single labels of it; set columns.{task} to null, "
        "or map its labels in every file"
        for task in tasks
        if task in given and given.intersection(label_roles(codebook, task))
    ]
    refuse_if_any("labelled: the joined files do not fit the study's tasks", problems)
