"""The tables that set two systems side by side."""

from riskfold.analysis import errors
from riskfold.analysis.comparisons import Pair, holm
from riskfold.report.conditions import PairedTest, planned_tests, untrained_controls
from riskfold.report.scoreboard import Scoreboard, title
from riskfold.report.table import Cell, Mark, MarkedScore, PValue, Row, Table, mark_if
from riskfold.report.wording import counted
from riskfold.study.lineup import NOT_RUN

PAIRED = "Each pair was scored on the posts that both systems answered, with the same bootstrap samples."
DIFFERENCE = f"The difference is the first system's score minus the second's. {PAIRED}"
# The best system is compared with so many others.
RUNNERS_UP = 4


def tested(scoreboard: Scoreboard) -> dict[PairedTest, tuple[Pair, float]]:
    """Return the config's comparisons whose systems have answered, each with its adjusted p-value."""
    answering = scoreboard.heldout.answering
    tests = [test for test in planned_tests(scoreboard) if {test[0], test[1]} <= set(answering(test[2]))]
    pairs = [scoreboard.heldout.pair(*test) for test in tests]
    adjusted = holm([pair.difference.p_value() for pair in pairs])
    return dict(zip(tests, zip(pairs, adjusted, strict=True), strict=True))


def _pair_cells(scoreboard: Scoreboard, first: str, second: str, task: str, metric: str) -> Row:
    """Return the cells of the shared posts, the two scores and their difference."""
    heldout, pair = scoreboard.heldout, scoreboard.heldout.pair(first, second, task, metric)
    shared = heldout.shared_posts(first, second, task)
    fewer = mark_if(len(shared) < scoreboard.labelled(task), Mark.FEWER_POSTS)
    marks = scoreboard.marks(first, task) + fewer, scoreboard.marks(second, task) + fewer
    scores = map(MarkedScore.of, (pair.first, pair.second), marks)
    return [pair.first.n, *scores, MarkedScore.of(pair.difference, *marks)]


def comparisons(scoreboard: Scoreboard) -> Table:
    results, rows = tested(scoreboard), list[Row]()
    for test in planned_tests(scoreboard):
        first, second, task, metric = test
        name = f"{task}, {title(metric)}: {first} vs {second}"
        if test in results:
            pair, adjusted = results[test]
            n, *scores, difference = _pair_cells(scoreboard, *test)
            rows.append([name, difference, PValue(pair.difference.p_value()), PValue(adjusted), n, *scores])
        else:
            rows.append([name, NOT_RUN, *[None] * 5])
    notes = [
        DIFFERENCE,
        f"Holm p is corrected for {counted(len(results), 'comparison')}, but p and the intervals are not. "
        "A difference is statistically significant if Holm p is below 0.05.",
    ]
    header = ["comparison", "difference", "p", "Holm p", "posts", "first", "second"]
    return scoreboard.table(f"Planned comparisons of {scoreboard.held_out} scores.", header, rows, notes)


def margin(scoreboard: Scoreboard, task: str) -> Table:
    """Build the table of the best system's lead over the next ones, with those that are held out first."""
    best, metric, rows = scoreboard.best(task), scoreboard.metric(task), list[Row]()
    for name in scoreboard.best_first(task)[1 : 1 + RUNNERS_UP]:
        n, *scores, difference = _pair_cells(scoreboard, best, name, task, metric)
        p_value = scoreboard.heldout.pair(best, name, task, metric).difference.p_value()
        rows.append([f"{best} vs {name}", difference, PValue(p_value), n, *scores])
    notes = [
        DIFFERENCE,
        "These comparisons are post hoc and uncorrected. To claim a difference, list the pair under "
        "“comparisons” in the config before you see the scores.",
    ]
    caption = f"Task {task}: the lead of the best system over the next ones, in {title(metric)}."
    return scoreboard.table(
        caption, ["comparison", "difference", "p", "posts", "first", "second"], rows, notes
    )


def gain_from_training(scoreboard: Scoreboard, task: str) -> Table:
    metric, answering = scoreboard.metric(task), scoreboard.heldout.answering(task)
    pairs = [pair for pair in untrained_controls(scoreboard.lineup, task) if set(pair) <= set(answering)]
    rows = [
        [scoreboard.named(name, task), *_pair_cells(scoreboard, name, control, task, metric), control]
        for name, control in pairs
    ]
    notes = [f"{PAIRED} The intervals are not corrected for multiple comparisons."]
    notes += scoreboard.task_notes(task, [name for name in answering if any(name in pair for pair in pairs)])
    caption = (
        f"Task {task}: {scoreboard.held_out} {title(metric)} of each fine-tuned system, "
        "and of the same model without training."
    )
    header = ["system", "posts", "adapted", "zero-shot", "gain", "control"]
    return scoreboard.table(caption, header, rows, notes)


def correlations(scoreboard: Scoreboard, task: str) -> Table:
    heldout = scoreboard.heldout
    names = [name for name in heldout.answering(task) if name in scoreboard.lineup.systems]

    def cell(first: str, second: str) -> Cell:
        answers = heldout.answers(first, task), heldout.answers(second, task)
        draws = errors.error_correlation(heldout.bootstrap, heldout.posts[task], *answers)
        return MarkedScore.of(draws, mark_if(draws.n < scoreboard.labelled(task), Mark.FEWER_POSTS))

    columns, rows = range(len(names) - 1), []
    for row, name in enumerate(names):
        below_diagonal = (cell(name, names[column]) if column < row else None for column in columns)
        rows.append([scoreboard.named(name, task, f"({row + 1}) {name}"), *below_diagonal])
    notes = [
        "Errors are coded as 1, and other predictions as 0. An ensemble helps most at a low correlation.",
        PAIRED,
    ]
    header = ["system", *(f"({column + 1})" for column in columns)]
    return scoreboard.table(
        f"Task {task}: Pearson correlations between the systems' errors.", header, rows, notes
    )


def disagreement(scoreboard: Scoreboard, task: str) -> Table:
    heldout, gold, rows = scoreboard.heldout, scoreboard.heldout.posts[task], list[Row]()
    for ensemble in filter(scoreboard.lineup.combines, heldout.answering(task)):
        members = scoreboard.lineup.members(ensemble)
        posts = errors.disputed(gold, [heldout.answers(member, task) for member in members])
        together = f"their {scoreboard.study.ensembles[ensemble].combiner_type.noun}"
        for name in [*members, ensemble]:
            accuracy = heldout.bootstrap.share(errors.correct(gold, heldout.answers(name, task), posts))
            rows.append([ensemble, together if name == ensemble else name, len(posts)])
            rows[-1].append(scoreboard.marked(accuracy, task, name))
    caption = f"Task {task}: accuracy on the posts where an ensemble's members disagree."
    return scoreboard.table(caption, ["ensemble", "system", "posts", "accuracy"], rows, [])
