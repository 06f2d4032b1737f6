"""The tables that set two systems side by side."""

from itertools import product

from riskfold.analysis import errors
from riskfold.analysis.comparisons import Pair, holm
from riskfold.core.metrics import scorable
from riskfold.report.scoreboard import Scoreboard, title
from riskfold.report.table import Cell, Mark, MarkedScore, PValue, Table, mark_if
from riskfold.study.lineup import NOT_RUN, Lineup
from riskfold.study.publishing_checks import compared_tasks

PAIRED = "Each pair is scored on the posts that both answered, in the same resamples."
# First system, second system, task and metric.
PairedTest = tuple[str, str, str, str]


def planned_tests(scoreboard: Scoreboard) -> list[PairedTest]:
    return [
        (
            comparison.systems[0],
            comparison.systems[1],
            task,
            comparison.metric or scoreboard.codebook.tasks[task].metric,
        )
        for comparison in scoreboard.study.comparisons
        for task in compared_tasks(comparison, scoreboard.lineup.all_tasks_of)
    ]


def tested(scoreboard: Scoreboard) -> dict[PairedTest, tuple[Pair, float]]:
    """The config's comparisons whose systems have answered, each with its adjusted p-value."""
    tests = [
        (first, second, task, metric)
        for first, second, task, metric in planned_tests(scoreboard)
        if {first, second} <= set(scoreboard.heldout.answering(task))
    ]
    pairs = [scoreboard.heldout.pair(*test) for test in tests]
    adjusted = holm([pair.difference.p_value() for pair in pairs])
    return dict(zip(tests, zip(pairs, adjusted, strict=True), strict=True))


def _pair_cells(scoreboard: Scoreboard, pair: Pair, first: str, second: str, task: str) -> list[Cell]:
    shared = scorable(
        scoreboard.heldout.posts[task], *(scoreboard.heldout.answers(name, task) for name in (first, second))
    )
    fewer = mark_if(len(shared) < scoreboard.labelled(task), Mark.FEWER_POSTS)
    marks = scoreboard.marks(first, task) + fewer, scoreboard.marks(second, task) + fewer
    return [
        pair.first.n,
        MarkedScore.of(pair.first.estimate(), marks[0]),
        MarkedScore.of(pair.second.estimate(), marks[1]),
        MarkedScore.of(pair.difference.estimate(), *marks),
    ]


def comparisons(scoreboard: Scoreboard) -> Table:
    results, rows = tested(scoreboard), list[list[Cell]]()
    for test in planned_tests(scoreboard):
        first, second, task, metric = test
        name = f"{task}, {title(metric)}: {first} vs {second}"
        if test in results:
            pair, adjusted = results[test]
            n, *scores, difference = _pair_cells(scoreboard, pair, first, second, task)
            rows.append([name, difference, PValue(pair.difference.p_value()), PValue(adjusted), n, *scores])
        else:
            rows.append([name, NOT_RUN, *[None] * 5])
    notes = [
        f"The difference is the first minus the second. {PAIRED}",
        f"Holm p is corrected for the {len(results)} comparison(s) made here; the intervals and p are not. "
        "Where Holm p is 0.05 or more, the difference may be noise.",
    ]
    header = ["comparison", "difference", "p", "Holm p", "posts", "first", "second"]
    return scoreboard.table(f"Paired comparisons of {scoreboard.held_out} scores.", header, rows, notes)


def untrained_controls(lineup: Lineup, task: str) -> list[tuple[str, str]]:
    """Each adapted system, with the same backbone untrained."""
    prompted = [
        system for system in lineup.systems.values() if system.traits.prompted and task in system.tasks
    ]
    return [
        (system.name, control.name)
        for system, control in product(prompted, prompted)
        if system.traits.per_fold and not control.traits.per_fold and system.backbone == control.backbone
    ]


def gain_from_training(scoreboard: Scoreboard, task: str) -> Table:
    metric, answering = scoreboard.codebook.tasks[task].metric, scoreboard.heldout.answering(task)
    pairs = [pair for pair in untrained_controls(scoreboard.lineup, task) if set(pair) <= set(answering)]
    rows = [
        [
            scoreboard.named(name, task),
            *_pair_cells(
                scoreboard, scoreboard.heldout.pair(name, control, task, metric), name, control, task
            ),
            control,
        ]
        for name, control in pairs
    ]
    notes = [f"{PAIRED} The intervals are not corrected for their number."]
    notes += scoreboard.task_notes(task, [name for name in answering if any(name in pair for pair in pairs)])
    caption = (
        f"{task}: {scoreboard.held_out} {title(metric)} of each adapted system, "
        "against its backbone with no training."
    )
    return scoreboard.table(
        caption, ["system", "posts", "adapted", "zero-shot", "gain", "control"], rows, notes
    )


def correlations(scoreboard: Scoreboard, task: str) -> Table:
    heldout = scoreboard.heldout
    names = [name for name in heldout.answering(task) if name in scoreboard.lineup.systems]

    def cell(first: str, second: str) -> Cell:
        answers = heldout.answers(first, task), heldout.answers(second, task)
        draws = errors.error_correlation(heldout.bootstrap, heldout.posts[task], *answers)
        return MarkedScore.of(
            draws.estimate(), mark_if(draws.n < scoreboard.labelled(task), Mark.FEWER_POSTS)
        )

    columns = range(len(names) - 1)
    rows: list[list[Cell]] = [
        [
            scoreboard.named(name, task, f"({row + 1}) {name}"),
            *(cell(name, names[column]) if column < row else None for column in columns),
        ]
        for row, name in enumerate(names)
    ]
    notes = [
        "An error counts 1 and a right answer 0. The lower the value, the more an average can gain.",
        PAIRED,
    ]
    header = ["system", *(f"({column + 1})" for column in columns)]
    return scoreboard.table(f"{task}: Pearson correlation of systems' errors.", header, rows, notes)


def disagreement(scoreboard: Scoreboard, task: str) -> Table:
    heldout, gold, rows = scoreboard.heldout, scoreboard.heldout.posts[task], list[list[Cell]]()
    for ensemble in filter(scoreboard.lineup.combines, heldout.answering(task)):
        members = scoreboard.lineup.members(ensemble)
        posts = errors.disputed(gold, [heldout.answers(member, task) for member in members])
        together = f"their {scoreboard.study.ensembles[ensemble].combiner_type.noun}"
        for name in [*members, ensemble]:
            accuracy = heldout.bootstrap.share(errors.correct(gold, heldout.answers(name, task), posts))
            rows.append([ensemble, together if name == ensemble else name, len(posts)])
            rows[-1].append(scoreboard.marked(accuracy, task, name))
    caption = f"{task}: accuracy on the posts where an ensemble's members disagree."
    return scoreboard.table(caption, ["ensemble", "system", "posts", "accuracy"], rows, [])
