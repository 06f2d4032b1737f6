"""A reporting checklist: TRIPOD-LLM's items in our words, with what the study knows of each."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from riskfold import __version__
from riskfold.core.codebook import ChoiceTask, SpansTask
from riskfold.report.scoreboard import Scoreboard, title
from riskfold.report.table import MARK_MEANINGS, Mark, Row, Table, cell_parts
from riskfold.report.text import methods
from riskfold.report.wording import counted, listing
from riskfold.systems.base import model_name

NOTES = [
    "The items and their numbers follow TRIPOD-LLM (Gallifant et al., Nature Medicine 31, 60-69, 2025, "
    "doi:10.1038/s41591-024-03425-5). The wording here is riskfold's own summary. Check the original "
    "statement, which also says which items apply to each study design.",
    "The last column lists what only the authors can know.",
]
ALL = "Everything."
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
    yield (
        f"The study evaluated {counted(len(systems), 'system')} on {listing(scoreboard.lineup.tasks)}, "
        f"and trained {trained} of them."
    )


def _audit(scoreboard: Scoreboard) -> Iterator[str]:
    yield "riskfold checked the labelled posts; audit.json has the findings."
    if scoreboard.lineup.pretrained:
        yield "The table study/posts_cut counts the posts that were truncated to a model's length limit."


def _gaps(scoreboard: Scoreboard) -> Iterator[str]:
    posts = scoreboard.heldout.posts
    for name in scoreboard.lineup.tasks:
        if lacking := scoreboard.unannotated(name):
            yield f"The scores exclude {counted(lacking, 'held-out post')} with no annotation for {name}."
        if isinstance(task := scoreboard.codebook.tasks[name], ChoiceTask):
            counts = [int((posts[name] == label).sum()) for label in task.labels]
            yield f"Each label of {name} had between {min(counts)} and {max(counts)} held-out cases."


def _models(scoreboard: Scoreboard) -> Iterator[str]:
    yield from methods.backbones(scoreboard)
    for host in dict.fromkeys(system.host for system in scoreboard.lineup.systems.values() if system.host):
        yield f"The host {host} served the model {model_name(scoreboard.study.hosts[host].model)}."


def _kinds(scoreboard: Scoreboard) -> Iterator[str]:
    kinds = dict.fromkeys(system.entry.kind for system in scoreboard.lineup.systems.values())
    yield f"The methods text describes each kind of system ({', '.join(kinds)}), with its settings."


def _decoding(scoreboard: Scoreboard) -> Iterator[str]:
    if scoreboard.lineup.reading_once:
        yield "A probe generates no text. It uses a statement for each label, which the model card lists."
    prompted = [system for system in scoreboard.lineup.systems.values() if system.traits.prompted]
    asked = [scoreboard.codebook.tasks[task] for system in prompted for task in system.tasks]
    if any(not isinstance(task, SpansTask) for task in asked):
        yield "Prompted models used no sampling. Labels were read from the answer tokens' probabilities."
    if any(isinstance(task, SpansTask) for task in asked):
        limit = scoreboard.study.scoring.max_new_tokens
        yield f"Prompted models generated phrases by greedy decoding, up to {limit} tokens."
    if _is_prompted(scoreboard):
        yield "The codebook holds the prompts."


def _outputs(scoreboard: Scoreboard) -> Iterator[str]:
    for task in scoreboard.lineup.tasks:
        names = scoreboard.heldout.answering(task)
        if isinstance(scoreboard.codebook.tasks[task], SpansTask):
            yield f"For {task}, the systems output phrases."
        else:
            count = len(scoreboard.with_probabilities(task))
            yield f"For {task}, all systems output labels, and {count} of {len(names)} give probabilities."


def _quotes(scoreboard: Scoreboard) -> bool:
    return any(_phrase_metrics(scoreboard))


def _phrase_metrics(scoreboard: Scoreboard) -> Iterator[str]:
    for name in scoreboard.lineup.tasks:
        if isinstance(task := scoreboard.codebook.tasks[name], SpansTask):
            yield f"The phrases of {name} are scored against the annotated ones by {title(task.metric)}."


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
    yield "The tables give all scores, and mark those that may be optimistic."


def _subgroups(scoreboard: Scoreboard) -> Iterator[str]:
    if by := scoreboard.study.tables.by:
        yield f"The tables under subgroups break scores down by {listing(by)}."


def _limits(scoreboard: Scoreboard) -> Iterator[str]:
    yield "The confidence intervals do not include the variation from training again."
    if not scoreboard.study.test_sets:
        yield "There is no separate test set."
    for test in scoreboard.further.tests.values():
        yield from test.leaks
    yield from scoreboard.notes


_COUNTS = _says("The table study/data counts the posts and labels of each data set.")
ITEMS = [
    Item(
        "1",
        "A title that names the task, the population, the outcome, and the type of study",
    ),
    Item("2", "An abstract that follows the TRIPOD-LLM list for abstracts"),
    Item("3a", "The health context, the rationale, and existing work"),
    Item("3b", "The target population, the intended users, and the place in the care pathway"),
    Item("4", "The objectives: development, tuning or evaluation", (_stage,), "The research questions."),
    Item(
        "5a",
        "The source of each data set, and why it was used",
        (methods.data, methods.test_sets),
        "The sources, and why they are suitable.",
    ),
    Item(
        "5b",
        "A quantitative and a qualitative description of the data",
        (_COUNTS,),
        "Platform, language and countries.",
    ),
    Item("5c", "The dates of the oldest and newest text in each data set"),
    Item("5d", "Preprocessing and quality checks", (_audit,), "Any processing before this study."),
    Item(
        "5e",
        "The handling of missing and imbalanced data, and any exclusions",
        (_gaps,),
        "The reasons for any exclusions.",
    ),
    Item(
        "6a",
        "Each model's name, version and last date of training",
        (_models,),
        "The dates, and the models behind any imported predictions.",
    ),
    Item("6b", "Model architecture and training", (_kinds,), "References for any pretrained model."),
    Item(
        "6c",
        "Prompts and generation settings",
        (_decoding,),
        "The prompts, and the settings of any hosted or imported model.",
        _may_be_prompted,
    ),
    Item("6d", "Model outputs and their post-processing", (_outputs,)),
    Item(
        "6e",
        "Classification rules and thresholds, and their rationale",
        (methods.rules,),
        "The rationale for these rules.",
    ),
    Item("7a", "Metrics for generated text", (_phrase_metrics,), applies=_quotes),
    Item("7b", "The practical relevance of the metrics, and their agreement with human judgement"),
    Item(
        "7c",
        "The outcome, the metrics, and the dates on which proprietary models were queried",
        (methods.tasks,),
        "Any label definitions that are not given here, and those dates.",
    ),
    Item(
        "7d",
        "Any human evaluation of outputs: raters, instructions and agreement",
        (_says("riskfold scores predictions only against the true labels."),),
        "Any human evaluation.",
    ),
    Item(
        "7e",
        "How systems were compared with each other and with people",
        (methods.intervals, _agreement),
        "Whether the comparisons were planned before the scores were seen.",
    ),
    Item("8a", "The annotation procedure and guidelines"),
    Item(
        "8b",
        "The number of annotators, their overlap, and their agreement",
        (_agreement,),
        "How disagreements were resolved.",
    ),
    Item("8c", "The background of the annotators, or the models used to label"),
    Item("9a", "Prompt design and selection", applies=_may_be_prompted),
    Item("9b", "The data used to develop the prompts", applies=_may_be_prompted),
    Item("10", "Preprocessing for summarisation", applies=lambda _: False),
    Item(
        "11",
        "Any instruction tuning or alignment, and its evaluators",
        (_says("riskfold trains on labels, not on human preferences."),),
        "Any such tuning of the pretrained models.",
    ),
    Item(
        "12",
        "Computing resources",
        (_says("The table study/compute has each system's devices and hours."),),
        "Earlier trials, and any hosted or imported model's cost.",
    ),
    Item("13", "Ethics approval, and consent or its waiver"),
    Item("14a", "Funding, and the funders' role"),
    Item("14b", "The authors' competing interests"),
    Item("14c", "Access to the study protocol, if there is one"),
    Item("14d", "Study registration, if any"),
    Item("14e", "Data availability"),
    Item(
        "14f",
        "Code availability",
        (_says(f"The study was run with riskfold {__version__}."),),
        "Where to find its config and codebook.",
    ),
    Item("15", "Patient and public involvement, if any"),
    Item(
        "16a",
        "For patient data: the flow of records through the study",
        (methods.data, methods.split),
        "The steps from collection to these files.",
    ),
    Item(
        "16b",
        "For patient data: the characteristics of each data set",
        (_COUNTS,),
        "Dates, and what is known of the writers.",
    ),
    Item("16c", "For clinical outcomes: how the data sets differ on relevant variables"),
    Item(
        "16d",
        "For patient data: participants and outcomes per analysis",
        (_COUNTS,),
        "Any analysis outside this study.",
    ),
    Item(
        "17",
        "Performance on the prespecified metrics",
        (_scores,),
        "Whether the metrics were prespecified.",
    ),
    Item("18", "The results of any model update"),
    Item("19a", "Interpretation, including fairness", (_subgroups,), "The interpretation."),
    Item(
        "19b",
        "Limitations: bias, uncertainty and generalisability",
        (_limits,),
        "The limitations of the data and its labels.",
    ),
    Item("19c", "Known challenges in using such data for this task"),
    Item(
        "19d",
        "The intended use, and the degree of human oversight",
        (_says("The model card limits it to research, and rules out decisions about a person."),),
        "The intended users, inputs and oversight.",
    ),
    Item("19e", "How to handle poor or missing input in use"),
    Item("19f", "The interaction and expertise that users need"),
    Item("19g", "Future research"),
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
    header = ["item", "what to report", "from this study", "the author must add"]
    table = scoreboard.table("Reporting checklist, based on TRIPOD-LLM.", header, rows, NOTES)
    return replace(table, title="Reporting checklist")
