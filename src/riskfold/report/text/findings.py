"""The report's opening: what was run, the warnings, and the composite scores."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from riskfold.analysis.bootstrap import FEW_USERS
from riskfold.analysis.scores import OVERALL
from riskfold.core.errors import WARNING
from riskfold.report import catalogue
from riskfold.report.conditions import has_systems_on_tests
from riskfold.report.scoreboard import Scoreboard
from riskfold.report.table import MarkedScore, Table
from riskfold.report.text.sentences import Sentence, listed, named, say, with_interval
from riskfold.report.text.task_findings import KeyResult, TaskFindings
from riskfold.report.wording import counted
from riskfold.study.lineup import FINAL
from riskfold.systems.base import System

# A best or final system that answered a smaller share gets a warning.
FEWEST_ANSWERED = 0.9


def what_was_scored(scoreboard: Scoreboard) -> str:
    """Return the posts behind the scores, as the end of a sentence."""
    posts = scoreboard.heldout.posts
    whose = f" from {counted(posts['user'].nunique(), 'user')}" if scoreboard.has_users else ""
    if (training := scoreboard.further.training_part) is not None:
        trained_on = counted(len(training), "other post")
        return f"{counted(len(posts), 'validation post')}{whose}, after training on {trained_on}"
    return (
        f"{counted(len(posts), 'labelled post')}{whose}, by {posts['fold'].nunique()}-fold cross-validation"
    )


def what_was_run(scoreboard: Scoreboard) -> Sentence:
    lineup = scoreboard.lineup
    run = counted(len(lineup.tasks_of), "system")
    if ensembles := len(lineup.tasks_of) - len(lineup.systems):
        run += f", including {counted(ensembles, 'ensemble')},"
    sentence = say("This study evaluated {} on {}.", run, what_was_scored(scoreboard))
    sentence += say(" Brackets give 95% confidence intervals.")
    if not_run := [name for name in lineup.all_tasks_of if name not in lineup.tasks_of]:
        sentence += say(" These systems were switched off: {}.", named(*not_run))
    if unanswered := [task for task in scoreboard.codebook.tasks if task not in lineup.tasks]:
        sentence += say(" No system predicts {}.", named(*unanswered, last="or"))
    if not scoreboard.study.final:
        sentence += say(" The study names no final system.")
    return sentence


def composites(scoreboard: Scoreboard) -> list[KeyResult]:
    """Return the final system's weighted means over several tasks."""
    codebook, style, found = scoreboard.codebook, scoreboard.study.tables, []
    for name, score in scoreboard.scores.get((FINAL, OVERALL), {}).items():
        tasks = {
            task: codebook.tasks[task] for task in codebook.composites[name] if codebook.tasks[task].weight
        }
        if len(tasks) < 2:
            continue
        marks = MarkedScore.of(score, *(scoreboard.marks(FINAL, task) for task in tasks)).marks
        total = sum(asked.weight for asked in tasks.values())
        parts = listed(
            say("{} ({})", named(task), f"{asked.weight / total:.0%}") for task, asked in tasks.items()
        )
        sentence = say(
            "The final system scores {}. This is the weighted mean of its scores on {}.",
            with_interval(score, style, marks),
            parts,
        )
        found.append(KeyResult(name, sentence, FINAL))
        on_tests = catalogue.TEST_MAIN if has_systems_on_tests(scoreboard) else catalogue.TEST
        for test in scoreboard.further.tests.values():
            if draws := test.system_scores(FINAL)[OVERALL].get(name):
                tested = with_interval(draws.estimate(), style)
                leaked = ", but that set overlaps with the training data" if test.leaks else ""
                sentence = say("On the test set {}, it scores {}{}.", named(test.name), tested, leaked)
                found.append(KeyResult(f"{name}, test", sentence, on_tests))
    return found


@dataclass(frozen=True)
class Warnings:
    """The warnings that undermine the scores, worded as in the tables' notes."""

    # Of the data, and of a best or final system.
    main: list[str]
    of_other_systems: list[str]


def warnings(scoreboard: Scoreboard, tasks: Iterable[TaskFindings], tables: Iterable[Table]) -> Warnings:
    main = [note for note in scoreboard.notes if note != scoreboard.study.notice]
    if (users := scoreboard.heldout.bootstrap.users) < FEW_USERS:
        main.append(f"With only {users} {scoreboard.unit}, the confidence intervals are unreliable.")
    for test in scoreboard.further.tests.values():
        main += [f"{test.name}: {leak}" for leak in test.leaks]
    for task in tasks:
        notes = scoreboard.task_notes(task.task, [task.best, task.lead])
        main += [*_doubts(task), *(note for note in notes if note.startswith(WARNING))]
    others = [note for table in tables for note in table.notes if note.startswith(WARNING)]
    return Warnings(list(dict.fromkeys(main)), [note for note in dict.fromkeys(others) if note not in main])


def _doubts(task: TaskFindings) -> Iterator[str]:
    lead, floor = task.lead, task.floor()
    if not task.is_held_out(lead):
        yield f"On {task.task}, the score of {lead} is optimistic: the scored data helped to build it."
    if floor and not task.is_floor(lead) and task.scores[lead].value <= floor.value:
        yield f"On {task.task}, {lead} scores no higher than the trivial baseline."
    labelled = task.scoreboard.labelled(task.task)
    for name in dict.fromkeys([task.best, lead]):
        if (answered := task.scores[name].n) < FEWEST_ANSWERED * labelled:
            yield (
                f"On {task.task}, {name} was scored on only {answered:,} of {labelled:,} {task.asked.unit}s. "
                "It gave no prediction for the rest, so its score is not comparable with the others."
            )
    if task.is_floor(lead):
        yield f"On {task.task}, the findings describe {lead}, a trivial baseline that ignores the text."


def what_each_system_is(scoreboard: Scoreboard) -> list[Sentence]:
    lineup, sentences = scoreboard.lineup, []
    for name, tasks in lineup.tasks_of.items():
        if name in lineup.systems:
            what = _what_it_is(lineup.systems[name])
        elif lineup.is_selection(name):
            what = say("is whichever of {} scores best", named(*lineup.candidates(name)))
        else:
            what = say("combines the predictions of {}", named(*lineup.members(name)))
        sentences.append(say("{} {}. It predicts {}.", named(name), what, named(*tasks)))
    return sentences


def _what_it_is(system: System) -> Sentence:
    traits = system.traits
    if traits.is_floor:
        return say("is a trivial baseline that ignores the text")
    if system.answer_files:
        return say("is a file of predictions that were made elsewhere")
    if system.host:
        return say("sends each post to the hosted language model {}", named(system.host))
    posts = say("the labelled posts" if system.entry.user_share == 1 else "a part of the labelled posts")
    if teacher := system.entry.teacher:
        posts += say(" and on the predictions of {} for unlabelled posts", named(teacher))
    if not system.backbone:
        if not traits.per_fold:
            return say("uses neither a pretrained model nor the labels")
        method = system.summary(script_tokens=False).partition(". ")[0]
        return say("is {}. It was trained on {}", method, posts)
    if traits.reads_once:
        backbones = named(*system.backbones)
        return say(
            "is a linear classifier on top of {}. Only the classifier was trained on {}", backbones, posts
        )
    how = say("fine-tuned on {}", posts) if traits.per_fold else "with no further training"
    return say("is the pretrained model {}, {}", named(system.backbone), how)
