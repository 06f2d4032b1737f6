"""The tables of `tables.by`."""

from collections.abc import Iterator, Sequence
from functools import partial

from riskfold.analysis.answered import AnsweredPosts
from riskfold.analysis.subgroups import score_subgroups
from riskfold.core.metrics import scorable
from riskfold.data.corpus.rows import further_columns
from riskfold.report.scoreboard import Scoreboard, title
from riskfold.report.table import MarkedScore, PValue, Row, Table, Total
from riskfold.report.tables.test_sets import leak_mark
from riskfold.report.wording import unit_of

GAP_NOTE = (
    "The largest gap is between the highest-scoring and the lowest-scoring group. It tends to be "
    "overestimated, and its interval ignores this, but its p is corrected for all pairs of groups. "
    "Groups can also differ only because their labels have different frequencies."
)


def subgroups(scoreboard: Scoreboard, task: str) -> Table:
    heldout, name = scoreboard.heldout, scoreboard.lead(task)
    rows = list(_rows(scoreboard, heldout, name, task, scoreboard.marks(name, task)))
    caption = f"Task {task}: {scoreboard.held_out} scores of {name} in each subgroup."
    return _table(scoreboard, task, caption, [], rows, scoreboard.task_notes(task, [name]), scoreboard.unit)


def subgroups_on_tests(scoreboard: Scoreboard, task: str) -> Table:
    rows, notes = [], []
    for test in scoreboard.further.tests.values():
        if not (names := test.answering(task)):
            continue
        name = scoreboard.lead_among(task, names)
        decided = test.decided[name, task]
        of_test = list(_rows(scoreboard, test, name, task, leak_mark(test)))
        rows += [[test.name, name, *row] for row in of_test]
        said = (
            [*test.leaks, *test.remarks]
            if of_test
            else ["This test set has none of the columns that tables.by names."]
        )
        if of_test and decided.depends_on_the_file:
            said.append(
                f"The rule {decided.rule.name} was applied to the whole test set, not to each subgroup."
            )
        notes += [f"{test.name}: {note}" for note in said]
    unit = unit_of(*(test.posts["user"] for test in scoreboard.further.tests.values()))
    caption = f"Task {task}: test scores in each subgroup."
    return _table(scoreboard, task, caption, ["test set", "system"], rows, notes, unit)


def _metrics(scoreboard: Scoreboard, task: str) -> list[str]:
    main = scoreboard.metric(task)
    return [main, "missed_share"] if scoreboard.heldout.high_risk(task) else [main]


def _table(
    scoreboard: Scoreboard,
    task: str,
    caption: str,
    first: list[str],
    rows: list[Row],
    notes: Sequence[str],
    unit: str,
) -> Table:
    header = [*first, "group", "posts", "users", *map(title, _metrics(scoreboard, task)), "p"]
    if unit != "users" or task in scoreboard.codebook.user_tasks:
        users = header.index("users")
        del header[users]
        for row in rows:
            del row[users]
    fewest = scoreboard.study.tables.min_group_users
    withheld = f"For privacy, a group of fewer than {fewest} {unit} is neither named nor scored."
    return scoreboard.table(
        caption, header, rows, [*notes, GAP_NOTE, withheld], f"the {unit} behind each row"
    )


def _rows(scoreboard: Scoreboard, answered: AnsweredPosts, name: str, task: str, marks: str) -> Iterator[Row]:
    posts, settings = answered.posts, scoreboard.study.tables
    main, *others = metrics = _metrics(scoreboard, task)
    columns = further_columns(posts.loc[scorable(posts[task], answered.answers(name, task))])
    score = partial(answered.scores, name, task, metrics)
    for column in filter(columns.__contains__, settings.by):
        groups = score_subgroups(columns[column], posts["user"], score, settings.min_group_users)
        for value, scores in groups.scores.items():
            shown = [MarkedScore.of(scores[metric], marks) for metric in metrics]
            yield [f"{column}: {value}", scores[main].n, scores[main].users, *shown, None]
        if groups.withheld:
            yield [f"{column}: {groups.withheld} other value(s), withheld", *[None] * (3 + len(metrics))]
        if gap := groups.largest_gap(main):
            between = f"{column}, largest gap: {gap.highest} minus {gap.lowest}"
            difference = MarkedScore.of(gap.difference, marks)
            yield [Total(between), None, None, difference, *[None] * len(others), PValue(gap.corrected_p)]
