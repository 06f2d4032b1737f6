"""The tables that set two systems side by side."""

from riskfold.analysis import errors
from riskfold.analysis.comparisons import Pair, holm
from riskfold.core.metrics import scorable
from riskfold.report.board import Board, title
from riskfold.report.names import zero_shot_pairs
from riskfold.report.table import Cell, Figure, Mark, PValue, Table
from riskfold.study.lineup import NOT_RUN
from riskfold.study.publishing_checks import compared_tasks

PAIRED = "Each pair is scored on the posts that both answered, in the same resamples."
# First system, second system, task and metric.
Test = tuple[str, str, str, str]


def _planned_tests(board: Board) -> list[Test]:
    return [
        (one.systems[0], one.systems[1], task, one.metric or board.codebook.tasks[task].metric)
        for one in board.study.comparisons
        for task in compared_tasks(one, board.lineup.all_tasks_of)
    ]


def tested(board: Board) -> dict[Test, tuple[Pair, float]]:
    """The config's comparisons whose systems have answered, each with its adjusted p-value."""
    tests = [t for t in _planned_tests(board) if set(t[:2]) <= set(board.heldout.answering(t[2]))]
    pairs = [board.heldout.pair(*test) for test in tests]
    adjusted = holm([pair.difference.p_value() for pair in pairs])
    return dict(zip(tests, zip(pairs, adjusted, strict=True), strict=True))


def _pair_cells(board: Board, pair: Pair, first: str, second: str, task: str) -> list[Cell]:
    shared = scorable(
        board.heldout.posts[task], *(board.heldout.answers(name, task) for name in (first, second))
    )
    fewer = Mark.FEWER_POSTS * (len(shared) < board.labelled(task))
    marks = board.marks(first, task) + fewer, board.marks(second, task) + fewer
    return [
        pair.first.n,
        Figure.of(pair.first.estimate(), marks[0]),
        Figure.of(pair.second.estimate(), marks[1]),
        Figure.of(pair.difference.estimate(), *marks),
    ]


def comparisons(board: Board) -> Table:
    results, rows = tested(board), list[list[Cell]]()
    for test in _planned_tests(board):
        first, second, task, metric = test
        name = f"{task}, {title(metric)}: {first} vs {second}"
        if test in results:
            pair, adjusted = results[test]
            n, *scores, difference = _pair_cells(board, pair, first, second, task)
            rows.append([name, difference, PValue(pair.difference.p_value()), PValue(adjusted), n, *scores])
        else:
            rows.append([name, NOT_RUN, *[None] * 5])
    notes = [
        f"The difference is the first minus the second. {PAIRED}",
        f"Holm p is corrected for the {len(results)} comparison(s) made here; the intervals and p are not. "
        "Where Holm p is 0.05 or more, the difference may be noise.",
    ]
    header = ["comparison", "difference", "p", "Holm p", "posts", "first", "second"]
    return board.table("Paired comparisons of out-of-fold scores.", header, rows, notes)


def zero_shot(board: Board, task: str) -> Table:
    metric, answering = board.codebook.tasks[task].metric, board.heldout.answering(task)
    pairs = [pair for pair in zero_shot_pairs(board.lineup, task) if set(pair) <= set(answering)]
    rows = [
        [
            name,
            *_pair_cells(board, board.heldout.pair(name, control, task, metric), name, control, task),
            control,
        ]
        for name, control in pairs
    ]
    notes = [f"{PAIRED} The intervals are not corrected for their number."]
    notes += board.task_notes(task, [name for name in answering if any(name in pair for pair in pairs)])
    caption = (
        f"{task}: out-of-fold {title(metric)} of each adapted system, against its backbone with no training."
    )
    return board.table(caption, ["system", "posts", "adapted", "zero-shot", "gain", "control"], rows, notes)


def correlations(board: Board, task: str) -> Table:
    heldout = board.heldout
    names = [name for name in heldout.answering(task) if name in board.lineup.systems]

    def cell(first: str, second: str) -> Cell:
        answers = heldout.answers(first, task), heldout.answers(second, task)
        draws = errors.error_correlation(heldout.bootstrap, heldout.posts[task], *answers)
        return Figure.of(draws.estimate(), Mark.FEWER_POSTS * (draws.n < board.labelled(task)))

    columns = range(len(names) - 1)
    rows: list[list[Cell]] = [
        [f"({row + 1}) {name}", *(cell(name, names[column]) if column < row else None for column in columns)]
        for row, name in enumerate(names)
    ]
    notes = [
        "An error counts 1 and a right answer 0. The lower the value, the more an average can gain.",
        PAIRED,
    ]
    header = ["system", *(f"({column + 1})" for column in columns)]
    return board.table(f"{task}: Pearson correlation of systems' errors.", header, rows, notes)


def disagreement(board: Board, task: str) -> Table:
    heldout, gold, rows = board.heldout, board.heldout.posts[task], list[list[Cell]]()
    for ensemble in filter(board.study.ensembles.__contains__, heldout.answering(task)):
        members = board.lineup.members(ensemble)
        posts = errors.disputed(gold, [heldout.answers(member, task) for member in members])
        for name in [*members, ensemble]:
            accuracy = heldout.bootstrap.share(errors.correct(gold, heldout.answers(name, task), posts))
            rows.append([ensemble, "their average" if name == ensemble else name, len(posts)])
            rows[-1].append(board.figure(accuracy, task, name))
    caption = f"{task}: accuracy on the posts where an ensemble's members disagree."
    return board.table(caption, ["ensemble", "system", "posts", "accuracy"], rows, [])
