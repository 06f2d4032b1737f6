"""The table of the final system's score after each round of annotation."""

from riskfold.analysis.comparisons import Pair
from riskfold.core.digests import Rounds
from riskfold.core.metrics import metric_of_answers, scorable
from riskfold.report.scoreboard import Scoreboard, title
from riskfold.report.table import NOT_RECORDED, Cell, Mark, MarkedScore, Row, Table, mark_if

NOTES = (
    "Each row is the final system as it was after that round, with its settings at that time. All rows were "
    "scored on the current held-out posts, each predicted by the model of its own fold.",
    "The gain is the difference from the row above, on the posts that both answered. Round 0 is the study "
    "before any posts were sampled.",
)


def table(scoreboard: Scoreboard, task: str) -> Table:
    heldout, further = scoreboard.heldout, scoreboard.further
    assert further.rounds and further.earlier_answers is not None
    asked, gold, rounds = scoreboard.codebook.tasks[task], heldout.posts[task], further.rounds.rounds
    name = scoreboard.study.final[task]
    answers = [further.earlier_answers.get(Rounds.column(task, number)) for number in range(len(rounds))]
    answers = [given if given is not None and len(scorable(gold, given)) else None for given in answers]
    answers.append(heldout.answers(name, task))
    labelled = [*(of_round.labelled_before for of_round in rounds), len(scoreboard.learnt_from)]
    rows: list[Row] = []
    for number, given in enumerate(answers):
        added = [rounds[number - 1].added, rounds[number - 1].chosen] if number else [None, None]
        score: Cell = NOT_RECORDED
        gain, before = None, answers[number - 1] if number else None
        if given is not None:
            draws = heldout.score_answers(task, given)
            score = MarkedScore.of(draws, mark_if(draws.n < scoreboard.labelled(task), Mark.FEWER_POSTS))
            if before is not None:
                shared = scorable(gold, given, before)
                pair = Pair(*(heldout.score_answers(task, side[shared]) for side in (given, before)))
                gain = MarkedScore.of(pair.difference)
        rows.append([str(number), labelled[number], *added, score, gain])
    metric = title(metric_of_answers(asked))
    caption = f"Task {task}: {metric} on {scoreboard.labelled(task):,} posts, after each round of annotation."
    header = ["round", "labelled posts", "added", "added by active learning", metric, "gain"]
    return scoreboard.table(caption, header, rows, NOTES)
