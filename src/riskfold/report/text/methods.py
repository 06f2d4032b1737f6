"""A paper's methods, in sentences that are made from the study. Each topic also fills the checklist."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from statistics import mode
from typing import NamedTuple

import pandas as pd

from riskfold import __version__
from riskfold.combine.cascade import is_passed_on
from riskfold.core.codebook import ChoiceTask, SpansTask, Task
from riskfold.core.metrics import METRICS
from riskfold.core.predictions import TEST
from riskfold.core.timelines import PLACE, cases
from riskfold.data.splits.unscored import is_chosen, is_seen
from riskfold.report.scoreboard import Scoreboard
from riskfold.report.tables.pairs import tested
from riskfold.report.text.outcomes import outcome_of
from riskfold.report.text.references import Reference, cited_in
from riskfold.report.wording import about_task, counted, has_users, listing, quoted
from riskfold.systems.base import System, model_name

# A longer list of systems is given as their number.
MOST_NAMES = 6
COMMIT_LETTERS = 10
LATIN = re.compile(r"[\s!-~À-ÏÑ-Ýß-ïñ-ýÿ\u2013\u2014\u2018\u2019\u201c\u201d\u2026]*")


class Paragraph(NamedTuple):
    """A paragraph of the methods. One with no heading continues the section before it."""

    heading: str
    text: str


def paragraphs(scoreboard: Scoreboard) -> list[Paragraph]:
    tasks_run = scoreboard.lineup.tasks
    made_with = f"The study was run with riskfold {__version__}."
    sections: dict[str, list[Iterable[str]]] = {
        "Data": [chain(data(scoreboard), test_sets(scoreboard), scoreboard.notes)],
        "Tasks and metrics": [
            topic(scoreboard, task) for task in tasks_run for topic in (_outcome, _scoring)
        ],
        "Validation" if scoreboard.study.validation else "Cross-validation": [
            split(scoreboard),
            _tuning(scoreboard),
        ],
        "Models": [*_kinds(scoreboard), _mixes(scoreboard)],
        "Ensembles": [ensembles(scoreboard)],
        "Decision rules": [_rule(scoreboard, task) for task in tasks_run],
        "Final system": [final(scoreboard)],
        "Statistical analysis": [intervals(scoreboard), [made_with]],
    }
    return [
        Paragraph("" if index else heading, text)
        for heading, topics in sections.items()
        for index, text in enumerate(filter(None, map(" ".join, topics)))
    ]


def references(written: Iterable[Paragraph]) -> list[Reference]:
    return cited_in(" ".join(paragraph.text for paragraph in written))


def _counted(posts: pd.DataFrame) -> str:
    users = f" from {counted(posts['user'].nunique(), 'user')}" if has_users(posts["user"]) else ""
    return f"{counted(len(posts), 'post')}{users}"


def data(scoreboard: Scoreboard) -> Iterator[str]:
    posts, training = scoreboard.heldout.posts, scoreboard.further.training_part
    if training is None:
        yield f"The labelled data comprised {_counted(posts)}."
    else:
        yield f"The training set comprised {_counted(training)}, and the validation set {_counted(posts)}."
    if scoreboard.further.rounds:
        rounds = scoreboard.further.rounds.rounds
        added = counted(sum(of_round.added for of_round in rounds), "post")
        yield f"We added {added} in {counted(len(rounds), 'round')} of active learning."
        yield (
            "Active learning selected posts on which the model was uncertain, and which varied in label, "
            "wording and writer."
        )
        if not scoreboard.study.validation:
            yield "It mixed these with randomly drawn posts."


def _purpose(task: Task) -> str:
    if isinstance(task, SpansTask):
        support = f"support its label for {task.explains}" if task.explains else "the annotators had marked"
        return f"extract the phrases of each post that {support}"
    whom = "each user" if task.unit == "user" else "each post"
    count, are_named = len(task.labels), len(task.labels) <= MOST_NAMES and _is_latin(*task.labels)
    if not isinstance(task, ChoiceTask):
        named = f": {quoted(task.labels)}" if are_named else ""
        return (
            f"decide which of {counted(count, 'label')} apply to {whom} (multi-label classification){named}"
        )
    named = f": {quoted(task.labels, 'or')}" if are_named else ""
    return f"assign {whom} to one of {count} {'ordered levels' if task.ordered else 'classes'}{named}"


def _is_latin(*texts: str) -> bool:
    """Return whether pdflatex can set these texts. One other character would stop a whole paper."""
    return all(map(LATIN.fullmatch, texts))


def _outcome(scoreboard: Scoreboard, name: str) -> Iterator[str]:
    task = scoreboard.codebook.tasks[name]
    outcome = outcome_of(task)
    yield f"The task “{name}” was to {_purpose(task)}."
    if task.unit == "user":
        yield "Each prediction used all of a user's posts."
    if outcome.instruction and _is_latin(outcome.instruction):
        yield f"The codebook's instruction was: “{outcome.instruction}”"
    definitions = [
        f"“{label}”: {' '.join(text.split()).removesuffix('.')}."
        for label, text in outcome.definitions.items()
        if text
    ]
    if definitions and not outcome.is_folded and _is_latin(*definitions):
        yield from ("The labels were defined as follows.", *definitions)


def _scoring(scoreboard: Scoreboard, name: str) -> Iterator[str]:
    task, posts = scoreboard.codebook.tasks[name], scoreboard.heldout.posts
    if isinstance(task, ChoiceTask) and (high_risk := scoreboard.heldout.high_risk(name)):
        yield f"For sensitivity and specificity, we counted {quoted(high_risk)} as positive (high risk)."
    metric = METRICS[task.metric]
    definition = scoreboard.in_unit(metric.explanation.partition(". ")[0].removesuffix("."), name)
    source = f" ({metric.source})" if metric.source else ""
    yield f"The main metric for {name} was {metric.title}{source}: {definition[0].lower()}{definition[1:]}."
    if (labelled := scoreboard.labelled(name)) < len(cases(posts, task)):
        conditions = ["were annotated for this task"]
        conditions += ["had no duplicate in the training data"] * bool(is_seen(posts).any())
        conditions += ["were not selected by active learning"] * bool(is_chosen(posts).any())
        yield f"We scored the {counted(labelled, f'held-out {task.unit}')} that {listing(conditions)}."
    if scoreboard.heldout.has_alarms(name):
        yield scoreboard.worded(
            "To evaluate early detection (Losada and Crestani, 2016), we also scored each user after each "
            "post, without their later posts. An alarm was raised once the probability of high risk passed a "
            "threshold, which was tuned by nested cross-validation."
        )


def tasks(scoreboard: Scoreboard) -> Iterator[str]:
    for name in scoreboard.lineup.tasks:
        yield from (*_outcome(scoreboard, name), *_scoring(scoreboard, name))


def split(scoreboard: Scoreboard) -> Iterator[str]:
    study, settings = scoreboard.study, scoreboard.study.folds
    any_learns = any(system.traits.per_fold for system in scoreboard.lineup.systems.values())
    if study.validation:
        if any_learns:
            yield "Each model was trained once, on the training set."
        yield "All systems were evaluated on the validation set."
        return
    sizes = scoreboard.heldout.posts["fold"].value_counts()
    posts = f"{sizes.min():,} to {sizes.max():,}" if sizes.nunique() > 1 else f"{sizes.max():,}"
    drawn = "predefined" if settings.table else "random"
    yield f"We used {len(sizes)}-fold cross-validation, with {drawn} folds of {posts} posts."
    if scoreboard.has_users:
        yield "The folds were grouped by user, so that no user appeared in both training and evaluation."
    choices = (name for name, task in scoreboard.codebook.tasks.items() if isinstance(task, ChoiceTask))
    if not settings.table and (stratified := settings.stratify or next(choices, None)):
        yield f"The folds were stratified by {stratified} as far as possible."
    if any_learns:
        yield (
            "Each fold was predicted by a model trained on the other folds. We pooled these out-of-fold "
            "predictions and computed each metric once."
        )
        if not scoreboard.codebook.are_of_users(scoreboard.lineup.tasks):
            yield "Apart from short stock phrases, no scored post had a duplicate in the training data."
        if scoreboard.codebook.has_user_task(scoreboard.lineup.tasks):
            yield "We did not score a user if most of their text was duplicated in the training data."


def _tuning(scoreboard: Scoreboard) -> Iterator[str]:
    """Say how rules and combiners were fitted, if any was."""
    lineup, answered = scoreboard.lineup, list(scoreboard.heldout.tables)
    tuned = any(
        lineup.study_rule(task).learns and not lineup.keeps_answers(name, task) for name, task in answered
    )
    combiners = filter(None, (lineup.combiner(name, task) for name, task in answered))
    has_alarms = any(map(scoreboard.heldout.has_alarms, lineup.tasks))
    if not (tuned or has_alarms or any(combiner.learns for combiner in combiners)):
        return
    if scoreboard.study.validation:
        yield f"Tuning used cross-validation within the validation set. {scoreboard.slices_note}"
        return
    yield (
        "Tuning used a form of nested cross-validation (Varma and Simon, 2006). Each fold's thresholds "
        "and weights were tuned on the out-of-fold predictions of the other folds."
    )
    if any(system.traits.per_fold for system in lineup.systems.values()):
        yield "We did not retrain the models for this inner step, so a slight optimistic bias may remain."


def _named(names: Sequence[str]) -> str:
    return quoted(names) if len(names) <= MOST_NAMES else f"{len(names)} systems"


def _systems(names: Sequence[str]) -> str:
    return f"systems {_named(names)}" if len(names) <= MOST_NAMES else _named(names)


def _spelt_out(settings: Iterable[tuple[str, str]]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in settings)


def _settings(scoreboard: Scoreboard, system: System) -> dict[str, str]:
    settings = {
        name: f"{value:g}" if isinstance(value, float) else str(value)
        for name, value in system.reported_settings().items()
    }
    if (share := system.entry.user_share) < 1:
        settings[f"proportion of the training {scoreboard.training_unit} used"] = f"{share:g}"
    return settings


def _kinds(scoreboard: Scoreboard) -> list[Iterator[str]]:
    by_kind: dict[str, list[System]] = {}
    for system in scoreboard.lineup.systems.values():
        by_kind.setdefault(system.summary(scoreboard.further.script_tokens), []).append(system)
    return [_kind(scoreboard, summary, systems) for summary, systems in by_kind.items()]


def _kind(scoreboard: Scoreboard, summary: str, systems: Sequence[System]) -> Iterator[str]:
    """Describe one kind of system with its usual settings, and then the exceptions."""
    settings_of = {system.name: _settings(scoreboard, system) for system in systems}
    subject = (
        f"Each of the {_systems(list(settings_of))}"
        if len(systems) > 1
        else f"The system “{systems[0].name}”"
    )
    yield f"{subject} was {summary}."
    if used := dict.fromkeys(backbone for system in systems for backbone in system.backbones):
        named = listing(_backbone(scoreboard, name) for name in used)
        yield f"The pretrained {'models were' if len(used) > 1 else 'model was'} {named}."
    used_settings = list(settings_of.values())
    shared = [key for key in used_settings[0] if all(key in settings for settings in used_settings)]
    usual = {key: mode(settings[key] for settings in used_settings) for key in shared}
    if usual:
        yield f"We set {_spelt_out(usual.items())}."
    exceptions: dict[str, list[str]] = {}
    for name, settings in settings_of.items():
        if changed := [(key, value) for key, value in settings.items() if usual.get(key) != value]:
            exceptions.setdefault(_spelt_out(changed), []).append(name)
    for changed_settings, names in exceptions.items():
        yield f"For {quoted(names)}, we set {changed_settings}."


def _mixes(scoreboard: Scoreboard) -> Iterator[str]:
    by_tasks: dict[str, list[str]] = {}
    for name, system in scoreboard.lineup.systems.items():
        by_tasks.setdefault(listing(system.tasks), []).append(name)
    for predicted, names in by_tasks.items() if len(by_tasks) > 1 else ():
        yield f"We used {_named(names)} to predict {predicted}."


def _backbone(scoreboard: Scoreboard, name: str) -> str:
    """Return a backbone's name, with the model and the revisions that its jobs loaded."""
    loading = [system.name for system in scoreboard.lineup.systems_on(name) if not system.traits.reads_once]
    steps = (of_step for system in loading for of_step in scoreboard.further.job_records[system].values())
    records = chain(*steps, scoreboard.further.reading_records.get(name, []))
    commits = {record["model_commit"][:COMMIT_LETTERS] for record in records if record.get("model_commit")}
    is_local = name in scoreboard.further.local_backbones
    model = model_name(scoreboard.study.backbones[name].model, is_local)
    revision = f", revision {listing(sorted(commits))}" if commits else ""
    return f"{name} ({'the local model ' if is_local else ''}{model}{revision})"


def backbones(scoreboard: Scoreboard) -> Iterator[str]:
    if named := [_backbone(scoreboard, name) for name in scoreboard.lineup.backbones]:
        yield f"The study used {listing(named)}."


def ensembles(scoreboard: Scoreboard) -> Iterator[str]:
    lineup = scoreboard.lineup
    for name in filter(lineup.tasks_of.__contains__, scoreboard.study.ensembles):
        members = quoted(scoreboard.study.ensembles[name].members)
        if lineup.is_selection(name):
            yield scoreboard.worded(
                f"The system “{name}” was the best of {members}, selected by nested cross-validation."
            )
            continue
        ways: dict[str, list[str]] = {}
        combiners = {task: lineup.combiner(name, task) for task in lineup.tasks_of[name]}
        for task, combiner in combiners.items():
            if combiner:
                is_vote = lineup.is_vote(name) and combiner.counts_votes
                ways.setdefault("majority vote" if is_vote else combiner.describe(), []).append(task)
        for way, of_way in ways.items():
            sentence = scoreboard.worded(f"The system “{name}” combined {members} by {way}.")
            yield about_task(listing(of_way), sentence) if len(ways) > 1 else sentence
        if not scoreboard.study.ensembles[name].is_held_out:
            yield "This choice used the posts that were scored, so the scores of this system are optimistic."
        elif any(combiner and combiner.learns for combiner in combiners.values()):
            yield scoreboard.worded("This combination was fitted by nested cross-validation.")
        for task in combiners if lineup.is_cascade(name) else []:
            share = is_passed_on(scoreboard.heldout.tables[name, task]).mean()
            yield f"For {task}, the cascade passed {share:.0%} of the posts on to {lineup.members(name)[-1]}."


def _is_unchanged(scoreboard: Scoreboard, name: str, task: str) -> bool:
    """Return whether it gives hard answers to a choice, and the rule left each as it was."""
    if name not in scoreboard.lineup.systems or not scoreboard.lineup.has_hard_answers(name):
        return False
    given = scoreboard.heldout.probabilities(name, task).dropna().idxmax(axis=1)
    return bool((scoreboard.heldout.answers(name, task).reindex(given.index) == given).all())


def _rule(scoreboard: Scoreboard, task: str) -> Iterator[str]:
    lineup = scoreboard.lineup
    names, rule = scoreboard.heldout.answering(task), lineup.study_rule(task)
    keeping = [name for name in names if lineup.keeps_answers(name, task)]
    if keeping == names:
        yield f"For {task}, we scored each system's predictions as they were, with no further decision rule."
        return
    yield about_task(task, scoreboard.in_unit(scoreboard.worded(rule.explain()), task))
    if keeping:
        yield f"We did not apply this rule to {quoted(keeping)}, whose labels we scored as they were."
    if rule.learns and isinstance(scoreboard.codebook.tasks[task], ChoiceTask):
        same = [name for name in names if name not in keeping and _is_unchanged(scoreboard, name, task)]
        if same:
            yield f"This rule changed none of the predictions of {quoted(same)}."


def rules(scoreboard: Scoreboard) -> Iterator[str]:
    for task in scoreboard.lineup.tasks:
        yield from _rule(scoreboard, task)
    yield from _tuning(scoreboard)


def final(scoreboard: Scoreboard) -> Iterator[str]:
    tasks_of: dict[str, list[str]] = {}
    for task, name in scoreboard.study.final.items():
        tasks_of.setdefault(name, []).append(task)
    if tasks_of:
        parts = (f"“{name}” for {listing(chosen)}" for name, chosen in tasks_of.items())
        yield f"The final system used {'; '.join(parts) if len(tasks_of) > 2 else ', and '.join(parts)}."
    if refitted := list(filter(scoreboard.lineup.is_refitted, scoreboard.lineup.systems)):
        yield f"To predict test posts and new posts, we retrained {_named(refitted)} on all labelled posts."
    if any(scoreboard.lineup.systems[name].traits.chooses_epoch for name in refitted):
        yield "A retrained encoder still held one fold out, to select its best epoch."
    if tuned := scoreboard.study.tables.tuned:
        yield f"We chose the settings of {quoted(tuned)} by these scores, which makes them optimistic."


def test_sets(scoreboard: Scoreboard) -> Iterator[str]:
    for test in scoreboard.further.tests.values():
        named = "test set" if test.name == TEST else f"test set “{test.name}”"
        yield f"The {named} comprised {_counted(test.all_posts)}."
        yield "Its labels were not used for training or tuning."
        if test.whole and PLACE in test.posts:
            yield from test.remarks
        elif test.whole:
            yield f"We scored the {len(test.posts):,} test posts that were not duplicates of training posts."
        yield from test.leaks


def intervals(scoreboard: Scoreboard) -> Iterator[str]:
    lineup = scoreboard.lineup
    answered = ((name, task) for task in lineup.tasks for name in scoreboard.heldout.answering(task))
    if any(scoreboard.main(name, task).n < scoreboard.labelled(task) for name, task in answered):
        yield "Each system's scores exclude the posts for which it gave no prediction."
    samples = f"{scoreboard.study.intervals.resamples:,} bootstrap samples"
    if scoreboard.has_users:
        yield (
            f"We computed 95% confidence intervals from {samples}. We resampled users rather than posts, "
            "because a user's posts are not independent (cluster bootstrap; Field and Welsh, 2007)."
        )
    else:
        yield f"We computed 95% confidence intervals from {samples} of the posts."
    yield (
        "Intervals used the bootstrap standard error with Student's t distribution, or Wilson's method for "
        "proportions (Wilson, 1927). They do not include the variation from training or tuning again."
    )
    if count := len(tested(scoreboard)):
        yield "We compared systems by two-sided paired bootstrap tests."
        compared = "Each test used only the posts that both systems had predicted."
        yield scoreboard.in_unit(compared, *lineup.tasks)
        if count > 1:
            yield f"We corrected the p-values for {count} comparisons with Holm's method (Holm, 1979)."
