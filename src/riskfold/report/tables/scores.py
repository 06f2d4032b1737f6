"""The tables that show `metrics.parquet`."""

from dataclasses import replace

from riskfold.analysis.bootstrap import Estimate
from riskfold.analysis.scores import OVERALL, seed_rows
from riskfold.core.codebook import SpansTask
from riskfold.report.scoreboard import Scoreboard, title
from riskfold.report.table import Mark, MarkedScore, Row, Table, Total, mark_if
from riskfold.study.lineup import FINAL
from riskfold.study.publishing import Published
from riskfold.study.publishing_checks import own_file_row

RECALL_NOTE = (
    "Weighted scores average over the labels by their frequency, so weighted recall equals accuracy."
)
SEED_NOTE = "SD is the standard deviation over random seeds. The mean's interval holds for these seeds only."
OWN_FILE_NOTE = "A row marked “own file” scores all posts of an imported file against that file's labels."


def _table(
    scoreboard: Scoreboard, caption: str, header: list[str], rows: list[Row], notes: list[str]
) -> Table:
    """Return a table in which a row may be scored on an imported file's own posts."""
    resampled = ""
    if OWN_FILE_NOTE in notes and scoreboard.has_users:
        resampled = "the users behind each row"
    elif OWN_FILE_NOTE in notes:
        resampled = "the posts behind each row, or of their writers if an imported file names them"
    return scoreboard.table(caption, header, rows, notes, resampled)


def seed_groups(scoreboard: Scoreboard, task: str) -> list[list[str]]:
    groups = scoreboard.lineup.seed_groups
    return [seeds for seeds in groups if (seed_rows(seeds[0])[0], task) in scoreboard.scores]


def details(scoreboard: Scoreboard, task: str) -> Table:
    answering = scoreboard.heldout.answering(task)
    metrics, notes = list(scoreboard.scores[answering[0], task]), scoreboard.task_notes(task, answering)
    own_files = [row for row in map(own_file_row, answering) if (row, task) in scoreboard.scores]
    seeds = [row for group in seed_groups(scoreboard, task) for row in seed_rows(group[0])]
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
    return _table(scoreboard, f"Task {task}: all {scoreboard.held_out} scores.", header, rows, notes)


def _headline(scoreboard: Scoreboard, caption: str, systems: dict[str, str], notes: list[str]) -> Table:
    rows: list[Row] = []
    for name, system in systems.items():
        task, posts = scoreboard.codebook.tasks[name], scoreboard.main(system, name).n
        rows.append(
            [name, scoreboard.named(system, name), title(task.metric), posts, scoreboard.cell(system, name)]
        )
        notes += scoreboard.task_notes(name, [system])
        if isinstance(task, SpansTask) and not scoreboard.study.has_one_model:
            notes.append(
                f"The score for {name} comes from one model per post. Combining all folds' models, "
                "as for new posts, cannot be cross-validated."
            )
    if scoreboard.study.refit:
        notes.append(
            "New posts go to models retrained on all labelled posts, which cannot be cross-validated."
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
    note = "These scores are optimistic if you used them to choose the final system."
    notes = [] if all(map(scoreboard.lineup.is_selection, systems.values())) else [note]
    return _headline(scoreboard, f"The {scoreboard.held_out} scores of the final system.", systems, notes)


def best(scoreboard: Scoreboard) -> Table:
    """Build the headline table of a study that names no final system."""
    systems = {task: scoreboard.best(task) for task in scoreboard.lineup.tasks}
    notes = [
        f"On {task}, {name} ties with {', '.join(equals)}."
        for task, name in systems.items()
        if (equals := scoreboard.tied_with_best(task))
    ]
    caption = f"The {scoreboard.held_out} score of the best system on each task."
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
        f"The published scores are copied from {source.source}.",
        f"“Not comparable” means that our data differs from theirs in the number of {counted} or labels. "
        f"Even with the same counts, the {split}, the prompts and the scoring code may differ.",
        *scoreboard.task_notes(task, names),
    ]
    if not source.scores.keys() <= scoreboard.lineup.all_tasks_of.keys():
        notes.append(OWN_FILE_NOTE)
    header = ["system", "metric", "ours", "published", "data"]
    return _table(scoreboard, f"Task {task}: our scores and published scores.", header, rows, notes)


def _same_counts(scoreboard: Scoreboard, source: Published, name: str, task: str) -> bool:
    if scoreboard.main(name, task).n != source.posts_of(name):
        return False
    posts = scoreboard.heldout.posts
    labels = posts[task].explode().value_counts()
    same_labels = all(labels.get(label, 0) == count for label, count in source.labels.items())
    is_own_file = name not in scoreboard.lineup.tasks_of
    return is_own_file or (same_labels and source.users in (None, posts["user"].nunique()))
