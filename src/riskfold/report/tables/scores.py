"""The tables that show `metrics.parquet`."""

from collections import Counter
from dataclasses import replace

from riskfold.analysis.bootstrap import Estimate
from riskfold.analysis.scores import OVERALL, seed_rows
from riskfold.core.codebook import SpansTask
from riskfold.core.metrics import by_characters
from riskfold.report.scoreboard import Scoreboard, title
from riskfold.report.table import Cell, Mark, MarkedScore, Row, Table, Total, mark_if
from riskfold.study.lineup import FINAL
from riskfold.study.publishing import Published
from riskfold.study.publishing_checks import own_file_row

SEVERAL_MIXES = "several mixes"
RECALL_NOTE = "Weighted: each label counts by its true posts. So weighted recall equals accuracy."
SEED_NOTE = "SD: the standard deviation over seeds. The mean's interval holds for these seeds."
OWN_FILE_NOTE = "Own file: all posts of the imported file, against the labels in that file."


def _table(
    scoreboard: Scoreboard, caption: str, header: list[str], rows: list[Row], notes: list[str]
) -> Table:
    """Return a table in which a row may be scored on an imported file's own posts."""
    resampled = ""
    if OWN_FILE_NOTE in notes and scoreboard.has_users:
        resampled = "the users behind each row"
    elif OWN_FILE_NOTE in notes:
        resampled = "the posts behind each row, by writer where an own file names writers"
    return scoreboard.table(caption, header, rows, notes, resampled)


def _place(scoreboard: Scoreboard, name: str) -> tuple[str, str]:
    """Return the row and column of a system or ensemble."""
    systems = scoreboard.lineup.all_systems
    if name in systems:
        return scoreboard.lineup.grid_rows[name], systems[name].entry.mix
    mixes = {systems[member].entry.mix for member in scoreboard.lineup.members(name)}
    return f"{name} (ensemble)", mixes.pop() if len(mixes) == 1 else SEVERAL_MIXES


def _places(scoreboard: Scoreboard, task: str) -> dict[str, tuple[str, str]]:
    """Return each listed system's row and column. Any that would share a cell get rows with their names."""
    usual = {name: _place(scoreboard, name) for name in scoreboard.listed(task)}
    claims = Counter(usual.values())
    return {
        name: (f"{row}: {name}" if claims[row, mix] > 1 else row, mix) for name, (row, mix) in usual.items()
    }


def _seed_groups(scoreboard: Scoreboard, task: str) -> list[list[str]]:
    groups = scoreboard.lineup.seed_groups
    return [seeds for seeds in groups if (seed_rows(seeds[0])[0], task) in scoreboard.scores]


def by_backbone_and_mix(scoreboard: Scoreboard, task: str) -> Table:
    """Build a task's main table."""
    metric, notes = scoreboard.metric(task), scoreboard.task_notes(task, scoreboard.heldout.answering(task))
    places = _places(scoreboard, task)
    for seeds in _seed_groups(scoreboard, task):
        row, mix = places[seeds[0]]
        for what, name in zip(("mean", "SD"), seed_rows(seeds[0]), strict=True):
            places[name] = Total(f"{row}, {what} of {len(seeds)} seeds"), mix
        notes.append(SEED_NOTE)
    cells = {place: name for name, place in places.items()}
    if hidden := places.keys() - cells.values():
        raise ValueError(f"the main table of {task} has no cell left for {', '.join(sorted(hidden))}")
    row_names, mixes = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    columns: list[tuple[str, str, str]] = [(mix, mix, metric) for mix in mixes]
    if isinstance(scoreboard.codebook.tasks[task], SpansTask):
        columns += [(f"{mix} (words)", mix, "words_per_phrase") for mix in mixes]
        bias = "" if by_characters(scoreboard.codebook.tasks[task]) else " The score favours short ones."
        notes.append(f"Words: the mean length of a predicted phrase.{bias}")

    def cell(row: str, mix: str, shown: str) -> Cell:
        return scoreboard.ranked(cells[row, mix], task, shown) if (row, mix) in cells else None

    rows = [[row, *(cell(row, mix, shown) for _, mix, shown in columns)] for row in row_names]
    named = "backbone" if scoreboard.study.backbones.keys() & row_names else "system"
    caption = (
        f"{task}: {scoreboard.held_out} {title(metric)} on {scoreboard.labelled(task)} posts, "
        f"by {named}{' and task mix' if len(mixes) > 1 or named == 'backbone' else ''}."
    )
    return scoreboard.table(caption, [named, *(name for name, _, _ in columns)], rows, notes)


def details(scoreboard: Scoreboard, task: str) -> Table:
    answering = scoreboard.heldout.answering(task)
    metrics, notes = list(scoreboard.scores[answering[0], task]), scoreboard.task_notes(task, answering)
    own_files = [row for row in map(own_file_row, answering) if (row, task) in scoreboard.scores]
    seeds = [row for group in _seed_groups(scoreboard, task) for row in seed_rows(group[0])]
    if own_files:
        notes.append(OWN_FILE_NOTE)
    if "weighted_recall" in metrics:
        notes.append(RECALL_NOTE)
    if seeds:
        notes.append(SEED_NOTE)
    rows: list[Row] = [
        [
            Total(name) if name in seeds else scoreboard.named(name, task),
            scoreboard.main(name, task).n if (name, task) in scoreboard.scores else None,
            *(scoreboard.ranked(name, task, metric) for metric in metrics),
        ]
        for name in [*scoreboard.listed(task), *own_files, *seeds]
    ]
    header = ["system", "posts", *map(title, metrics)]
    return _table(scoreboard, f"{task}: every {scoreboard.held_out} score.", header, rows, notes)


def _headline(scoreboard: Scoreboard, caption: str, systems: dict[str, str], notes: list[str]) -> Table:
    rows: list[Row] = []
    for name, system in systems.items():
        task, posts = scoreboard.codebook.tasks[name], scoreboard.main(system, name).n
        rows.append(
            [name, scoreboard.named(system, name), title(task.metric), posts, scoreboard.cell(system, name)]
        )
        notes += scoreboard.task_notes(name, [system])
        if isinstance(task, SpansTask) and not scoreboard.study.has_one_model:
            notes.append(f"The {name} row scores single folds: their consensus has no out-of-fold score.")
    if scoreboard.study.refit:
        notes.append(
            "New posts are answered by refitted models, which have no out-of-fold score of their own."
        )
    for name, score in scoreboard.scores.get((FINAL, OVERALL), {}).items():
        rows.append([Total(name), None, "weighted mean", score.n, scoreboard.cell(FINAL, OVERALL, name)])
    return scoreboard.table(caption, ["task", "system", "metric", "posts", "score"], rows, notes)


def final(scoreboard: Scoreboard) -> Table | None:
    """Build the table of the final system's scores, or return None until all of it has answered."""
    if not any(system == FINAL for system, _ in scoreboard.scores):
        return None
    chosen = scoreboard.study.final
    systems = {task: chosen[task] for task in scoreboard.codebook.tasks if task in chosen}
    note = "If these systems were chosen by their scores on these same posts, the figures are optimistic."
    notes = [] if all(map(scoreboard.lineup.is_selection, systems.values())) else [note]
    return _headline(scoreboard, f"The final system: {scoreboard.held_out} scores.", systems, notes)


def best(scoreboard: Scoreboard) -> Table:
    """Build the headline table of a study that names no final system."""
    systems = {task: scoreboard.best(task) for task in scoreboard.lineup.tasks}
    notes = [
        f"On {task}, {name} ties with {', '.join(equals)}."
        for task, name in systems.items()
        if (equals := scoreboard.tied_with_best(task))
    ]
    caption = f"The best system of each task: {scoreboard.held_out} scores."
    table = _headline(scoreboard, caption, systems, notes)
    return replace(scoreboard.table_in_unit(table, *systems), title="Best systems", is_main=True)


def published(scoreboard: Scoreboard, task: str) -> Table:
    source = scoreboard.study.published[task]
    rows: list[Row] = []
    for name, scores in source.scores.items():
        ensemble = scoreboard.study.ensembles.get(name)
        marks = mark_if(ensemble is not None and not ensemble.is_held_out, Mark.NOT_HELD_OUT)
        data = None
        if (name, task) in scoreboard.scores:
            data = "same counts" if _same_counts(scoreboard, source, name, task) else "not comparable"
        elif name in scoreboard.lineup.tasks_of:
            continue
        for metric, value in scores.items():
            ours, theirs = scoreboard.cell(name, task, metric), MarkedScore.of(Estimate(value), marks)
            rows.append([scoreboard.named(name, task), title(metric), ours, theirs, data])
    names = [name for name in scoreboard.heldout.answering(task) if name in source.scores]
    counted = "posts, users" if scoreboard.has_users or source.users else "posts"
    split = "split" if scoreboard.study.validation else "folds"
    notes = [
        f"Published: copied from {source.source}, not computed here.",
        f"Not comparable: our data differs from theirs in its counts of {counted} or labels. "
        f"With the same counts, {split}, prompts and scorer may still differ.",
        *scoreboard.task_notes(task, names),
    ]
    if not source.scores.keys() <= scoreboard.lineup.all_tasks_of.keys():
        notes.append(OWN_FILE_NOTE)
    header = ["system", "metric", "ours", "published", "data"]
    return _table(scoreboard, f"{task}: our scores beside published ones.", header, rows, notes)


def _same_counts(scoreboard: Scoreboard, source: Published, name: str, task: str) -> bool:
    if scoreboard.main(name, task).n != source.posts_of(name):
        return False
    posts = scoreboard.heldout.posts
    labels = posts[task].explode().value_counts()
    same_labels = all(labels.get(label, 0) == count for label, count in source.labels.items())
    is_own_file = name not in scoreboard.lineup.tasks_of
    return is_own_file or (same_labels and source.users in (None, posts["user"].nunique()))
