"""A reporting checklist: TRIPOD-LLM's items in our words, with what the study knows of each."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from riskfold import __version__
from riskfold.core.codebook import ChoiceTask, SpansTask
from riskfold.report.scoreboard import Scoreboard, title
from riskfold.report.table import MARK_MEANINGS, Mark, Row, Table, cell_parts
from riskfold.report.text import methods
from riskfold.report.text.methods import listing
from riskfold.systems.base import model_name

NOTES = [
    "The items and their numbers follow TRIPOD-LLM (Gallifant et al., Nature Medicine 31, 60-69, 2025, "
    "doi:10.1038/s41591-024-03425-5). The wording is riskfold's, and shorter: check the statement itself, "
    "which also says which items a design may skip.",
    "The last column is what riskfold cannot know.",
]
ALL = "All of it."
Topic = Callable[[Scoreboard], Iterable[str]]


class Item(NamedTuple):
    """One item of the checklist."""

    number: str
    asks_for: str
    # What gives its sentences. The author must add all of an item that gets none.
    topics: tuple[Topic, ...] = ()
    # What is left once they are there.
    to_add: str = ""
    applies: Callable[[Scoreboard], bool] = lambda _: True


def _says(sentence: str) -> Topic:
    return lambda _: [sentence]


def _is_prompted(scoreboard: Scoreboard) -> bool:
    return any(system.traits.prompted or system.host for system in scoreboard.lineup.systems.values())


def _may_be_prompted(scoreboard: Scoreboard) -> bool:
    """Count imported answers too, which can be a prompted model's, and a probe's statements."""
    return _is_prompted(scoreboard) or any(
        system.answer_files or system.traits.reads_once for system in scoreboard.lineup.systems.values()
    )


def _stage(scoreboard: Scoreboard) -> Iterator[str]:
    systems = scoreboard.lineup.systems.values()
    trained = sum(system.traits.per_fold and not system.traits.is_floor for system in systems)
    yield f"It scores {len(systems)} system(s) on {listing(scoreboard.lineup.tasks)}, and trains {trained}."


def _audit(scoreboard: Scoreboard) -> Iterator[str]:
    yield "riskfold checked the labelled posts; audit.json has the findings."
    if scoreboard.lineup.pretrained:
        yield "The table study/posts_cut counts the posts that were cut to a model's length limit."


def _gaps(scoreboard: Scoreboard) -> Iterator[str]:
    posts = scoreboard.heldout.posts
    for name in scoreboard.lineup.tasks:
        if lacking := scoreboard.unannotated(name):
            yield f"{lacking} held-out post(s) have no label for {name}, and are not scored on it."
        if isinstance(task := scoreboard.codebook.tasks[name], ChoiceTask):
            counts = [int((posts[name] == label).sum()) for label in task.labels]
            yield f"The labels of {name} have {min(counts)} to {max(counts)} held-out posts each."


def _models(scoreboard: Scoreboard) -> Iterator[str]:
    yield from methods.backbones(scoreboard)
    for host in dict.fromkeys(system.host for system in scoreboard.lineup.systems.values() if system.host):
        yield f"The host {host} served the model {model_name(scoreboard.study.hosts[host].model)}."


def _kinds(scoreboard: Scoreboard) -> Iterator[str]:
    kinds = dict.fromkeys(system.entry.kind for system in scoreboard.lineup.systems.values())
    yield f"The paragraph of methods describes each kind of system ({', '.join(kinds)}), with its settings."


def _decoding(scoreboard: Scoreboard) -> Iterator[str]:
    if scoreboard.lineup.reading_once:
        yield "A probe generates no text. In place of prompts it has statements, which the model card lists."
    prompted = [system for system in scoreboard.lineup.systems.values() if system.traits.prompted]
    asked = [scoreboard.codebook.tasks[task] for system in prompted for task in system.tasks]
    if any(not isinstance(task, SpansTask) for task in asked):
        yield "Prompted backbones sample nothing: labels are read from the answer tokens' probabilities."
    if any(isinstance(task, SpansTask) for task in asked):
        limit = scoreboard.study.scoring.max_new_tokens
        yield f"Prompted backbones decode phrases greedily, up to {limit} tokens."
    if _is_prompted(scoreboard):
        yield "The codebook holds the prompts."


def _outputs(scoreboard: Scoreboard) -> Iterator[str]:
    for task in scoreboard.lineup.tasks:
        names = scoreboard.heldout.answering(task)
        if isinstance(scoreboard.codebook.tasks[task], SpansTask):
            yield f"For {task}, systems give phrases."
        else:
            count = len(scoreboard.with_probabilities(task))
            yield f"For {task}, {count} of {len(names)} give probabilities, and all end in labels."


def _quotes(scoreboard: Scoreboard) -> bool:
    return any(_phrase_metrics(scoreboard))


def _phrase_metrics(scoreboard: Scoreboard) -> Iterator[str]:
    for name in scoreboard.lineup.tasks:
        if isinstance(task := scoreboard.codebook.tasks[name], SpansTask):
            yield f"The phrases of {name} are scored against the gold ones by {title(task.metric)}."


def _agreement(scoreboard: Scoreboard) -> Iterator[str]:
    if scoreboard.study.annotators:
        yield "The table study/agreement has the annotators' number, shared posts and agreement."


def _scores(scoreboard: Scoreboard) -> Iterator[str]:
    for task in scoreboard.lineup.tasks:
        name, metric = scoreboard.lead(task), scoreboard.metric(task)
        value, _, interval = cell_parts(scoreboard.cell(name, task), scoreboard.study.tables)
        role = "final" if name == scoreboard.study.final.get(task) else "best"
        score = f"{scoreboard.held_out} {title(metric)} {value} {interval}".strip()
        if marks := scoreboard.marks(name, task):
            score += f" ({'; '.join(MARK_MEANINGS[Mark(mark)] for mark in marks)})"
        yield f"On {task}, the {role} system, {name}, has {score}."
        if role == "best" and (equals := scoreboard.tied_with_best(task)):
            yield f"It ties with {listing(equals)}."
    yield "The tables have every score, and mark those that are optimistic."


def _subgroups(scoreboard: Scoreboard) -> Iterator[str]:
    if by := scoreboard.study.tables.by:
        yield f"The tables under subgroups break scores down by {listing(by)}."


def _limits(scoreboard: Scoreboard) -> Iterator[str]:
    yield "The intervals leave out how training again would vary."
    if not scoreboard.study.test_sets:
        yield "There is no separate test set."
    for test in scoreboard.further.tests.values():
        yield from test.leaks
    yield from scoreboard.notes


_COUNTS = _says("The table study/data counts the posts and labels of each part.")
ITEMS = [
    Item("1", "A title that names the task, the people, the outcome, and what was done to the model"),
    Item("2", "An abstract, by the statement's own list for abstracts"),
    Item("3a", "The health setting, why the work is needed, and what exists already"),
    Item("3b", "Whom the model is about, who would use it, and where in care"),
    Item("4", "The aims: to build, to tune or to evaluate", (_stage,), "The research questions."),
    Item(
        "5a",
        "Where each part of the data is from, and why",
        (methods.data, methods.test_sets),
        "The sources, and why they suit.",
    ),
    Item(
        "5b", "What the data holds, in numbers and in words", (_COUNTS,), "Platform, language and countries."
    ),
    Item("5c", "When the earliest and the latest text of each part were written"),
    Item("5d", "How the texts were cleaned and checked", (_audit,), "All that was done to the files before."),
    Item(
        "5e",
        "What was done about gaps and rare labels, and what was left out",
        (_gaps,),
        "Why any posts were left out.",
    ),
    Item(
        "6a",
        "Each model's name, version and end of training",
        (_models,),
        "The dates, and the models behind any imported answers.",
    ),
    Item("6b", "How the models were built and trained", (_kinds,), "References for any pretrained model."),
    Item(
        "6c",
        "Prompts and settings of generation",
        (_decoding,),
        "The prompts, and the settings of any hosted or imported model.",
        _may_be_prompted,
    ),
    Item("6d", "What a model puts out, and what is made of that", (_outputs,)),
    Item("6e", "How labels and thresholds were decided, and why", (methods.rules,), "Why these rules."),
    Item("7a", "Measures of generated text", (_phrase_metrics,), applies=_quotes),
    Item("7b", "Why the measures matter in use, and whether people's judgement agrees"),
    Item(
        "7c",
        "The outcome, the measures, and when closed models were asked",
        (methods.tasks,),
        "What the labels mean; the dates of any closed model's answers.",
    ),
    Item(
        "7d",
        "Who judged outputs by hand, how, and how well they agreed",
        (_says("riskfold scores answers against the gold labels only."),),
        "Any judging by people.",
    ),
    Item(
        "7e",
        "How systems were compared with each other and with people",
        (methods.intervals, _agreement),
        "Whether the comparisons were planned before the scores were seen.",
    ),
    Item("8a", "How texts were labelled, with the guidelines"),
    Item(
        "8b",
        "How many annotators, their overlap, and their agreement",
        (_agreement,),
        "How disagreements were settled.",
    ),
    Item("8c", "The background of the people or models that labelled"),
    Item("9a", "How prompts were written and chosen", applies=_may_be_prompted),
    Item("9b", "Which data the prompts were tried on", applies=_may_be_prompted),
    Item("10", "How texts were prepared for summarising", applies=lambda _: False),
    Item(
        "11",
        "Any tuning on instructions or preferences, and who judged it",
        (_says("riskfold trains on labels, and on no preferences."),),
        "Any such tuning of the models before.",
    ),
    Item(
        "12",
        "The compute that was used",
        (_says("The table study/compute has each system's devices and hours."),),
        "Earlier trials, and any hosted or imported model's cost.",
    ),
    Item("13", "Who approved the study, and consent or its waiver"),
    Item("14a", "Who paid, and what part they took"),
    Item("14b", "The authors' competing interests"),
    Item("14c", "Where the protocol is, if there is one"),
    Item("14d", "Where the study is registered, if it is"),
    Item("14e", "Whether and how others can get the data"),
    Item(
        "14f",
        "Whether and how others can get the code",
        (_says(f"The study was run with riskfold {__version__}."),),
        "Where its config and codebook are.",
    ),
    Item("15", "How patients or the public took part, if they did"),
    Item(
        "16a",
        "For patients' data: how records passed through the study",
        (methods.data, methods.split),
        "The steps from collection to these files.",
    ),
    Item(
        "16b",
        "For patients' data: who is in each part",
        (_COUNTS,),
        "Dates, and what is known of the writers.",
    ),
    Item("16c", "For clinical outcomes: how the parts differ in what bears on them"),
    Item(
        "16d",
        "For patients' data: people and outcomes in each analysis",
        (_COUNTS,),
        "Any analysis outside this study.",
    ),
    Item(
        "17",
        "The results, by the measures that were set",
        (_scores,),
        "Whether the measures were set beforehand.",
    ),
    Item("18", "The results of any later update of a model"),
    Item("19a", "What the results mean, fairness included", (_subgroups,), "The interpretation."),
    Item("19b", "Limits: bias, uncertainty and reach", (_limits,), "The limits of the data and its labels."),
    Item("19c", "What makes such data hard to use for this task"),
    Item(
        "19d",
        "The intended use, and how far people oversee it",
        (_says("The model card limits it to research, and rules out decisions about a person."),),
        "Who would use it, on what, and under whose eye.",
    ),
    Item("19e", "What to do in use with poor or missing input"),
    Item("19f", "What those who use it must do and know"),
    Item("19g", "What should be studied next"),
]


def checklist(scoreboard: Scoreboard) -> Table:
    rows: list[Row] = []
    for item in ITEMS:
        if not item.applies(scoreboard):
            rows.append([item.number, item.asks_for, "Does not apply.", None])
        elif known := " ".join(sentence for topic in item.topics for sentence in topic(scoreboard)):
            rows.append([item.number, item.asks_for, known, item.to_add or None])
        else:
            rows.append([item.number, item.asks_for, None, ALL])
    header = ["item", "asks for", "from this study", "the author must add"]
    table = scoreboard.table("Reporting checklist, after TRIPOD-LLM.", header, rows, NOTES)
    return replace(table, title="Reporting checklist")
