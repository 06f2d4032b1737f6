"""A paragraph of methods, in sentences that are made from the study. Each topic also fills the checklist."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from statistics import mode

import pandas as pd

from riskfold import __version__
from riskfold.combine.cascade import is_passed_on
from riskfold.core.codebook import ChecklistTask, ChoiceTask, Task
from riskfold.core.predictions import TEST
from riskfold.core.timelines import PLACE, cases
from riskfold.data.splits.unscored import is_chosen, is_seen
from riskfold.report.scoreboard import Scoreboard, title
from riskfold.report.tables.pairs import tested
from riskfold.report.wording import has_users
from riskfold.systems.base import System, model_name

# A longer list of systems is given as their number.
MOST_NAMES = 6
COMMIT_LETTERS = 10


def paragraph(scoreboard: Scoreboard) -> str:
    """Return the methods as plain text."""
    topics = (data, tasks, split, systems, backbones, ensembles, rules, final, test_sets, intervals)
    sentences = [sentence for topic in topics for sentence in topic(scoreboard)]
    return " ".join([*sentences, *scoreboard.notes, f"The study was run with riskfold {__version__}."])


def listing(words: Iterable[str]) -> str:
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def _counted(posts: pd.DataFrame) -> str:
    users = f" by {posts['user'].nunique()} users" if has_users(posts["user"]) else ""
    return f"{len(posts)} posts{users}"


def data(scoreboard: Scoreboard) -> Iterator[str]:
    posts, training = scoreboard.heldout.posts, scoreboard.further.training_part
    if training is None:
        yield f"The labelled data has {_counted(posts)}."
    else:
        yield f"The training part has {_counted(training)}, and the validation part {_counted(posts)}."
    if scoreboard.further.rounds:
        rounds = scoreboard.further.rounds.rounds
        mixed = "" if scoreboard.study.validation else ", mixed with random ones"
        yield (
            f"{sum(of_round.added for of_round in rounds)} posts were annotated in {len(rounds)} round(s) of "
            f"active learning: posts that the model was unsure of, varied in label, wording and user{mixed}."
        )


def _asked(task: Task) -> str:
    if isinstance(task, ChoiceTask):
        return f"one of {len(task.labels)} {'ordered levels' if task.ordered else 'labels'}"
    if isinstance(task, ChecklistTask):
        return f"any of {len(task.labels)} labels"
    return "phrases of the post"


def tasks(scoreboard: Scoreboard) -> Iterator[str]:
    has_copies = is_seen(scoreboard.heldout.posts).any()
    conditions = ["are annotated for it", *["have no copy in training"] * bool(has_copies)]
    usable = listing(
        conditions + ["were not chosen by a model"] * bool(is_chosen(scoreboard.heldout.posts).any())
    )
    for name in scoreboard.lineup.tasks:
        task, labelled = scoreboard.codebook.tasks[name], scoreboard.labelled(name)
        is_whole = labelled == len(cases(scoreboard.heldout.posts, task))
        only = "" if is_whole else f", on the {labelled} held-out {task.unit}s that {usable}"
        whose = " for each user, from all their posts" if task.unit == "user" else ""
        yield f"The task {name} asks for {_asked(task)}{whose}, and is scored by {title(task.metric)}{only}."
        if scoreboard.heldout.has_alarms(name):
            yield scoreboard.worded(
                "Each user was also scored after each post, with no later one. An alarm was raised once the "
                "probability of high risk passed a threshold, which was fitted to the other folds."
            )


def split(scoreboard: Scoreboard) -> Iterator[str]:
    study, settings = scoreboard.study, scoreboard.study.folds
    any_learns = any(system.traits.per_fold for system in scoreboard.lineup.systems.values())
    if study.validation:
        if any_learns:
            yield "Each trained system is one model, which learnt from the training part."
        yield "All systems were scored on the validation part."
        return
    how = []
    if scoreboard.has_users:
        how.append("each user's posts kept in one fold")
    choices = (name for name, task in scoreboard.codebook.tasks.items() if isinstance(task, ChoiceTask))
    if not settings.table and (stratified := settings.stratify or next(choices, None)):
        how.append(f"the labels of {stratified} balanced as far as possible")
    drawn = "given" if settings.table else "random"
    sizes = scoreboard.heldout.posts["fold"].value_counts()
    posts = f"{sizes.min()} to {sizes.max()}" if sizes.nunique() > 1 else sizes.max()
    kept = f", with {listing(how)}" if how else ""
    yield f"The posts were split into {len(sizes)} {drawn} folds of {posts} posts{kept}."
    if any_learns:
        if not scoreboard.codebook.are_of_users(scoreboard.lineup.tasks):
            yield "No post was scored by a model that had learnt a copy of it, short stock phrases aside."
        if scoreboard.codebook.has_user_task(scoreboard.lineup.tasks):
            yield "No user was scored by a model that had learnt copies of most of their text."
        yield (
            "A trained system answered each fold with a model that had not learnt from it, and the answers "
            "of all folds were scored together."
        )


def _named(names: Sequence[str]) -> str:
    return listing(names) if len(names) <= MOST_NAMES else f"{len(names)} systems"


def _spelt_out(settings: Iterable[tuple[str, str]]) -> str:
    return ", ".join(f"{name} {value}" for name, value in settings)


def _settings(scoreboard: Scoreboard, system: System) -> dict[str, str]:
    settings = {
        name: f"{value:g}" if isinstance(value, float) else str(value)
        for name, value in system.reported_settings().items()
    }
    if (share := system.entry.user_share) < 1:
        settings[f"share of the training {scoreboard.training_unit}"] = f"{share:g}"
    return settings


def systems(scoreboard: Scoreboard) -> Iterator[str]:
    """Describe each kind of system with its usual settings, and then the exceptions."""
    by_kind: dict[str, dict[str, dict[str, str]]] = {}
    for name, system in scoreboard.lineup.systems.items():
        what = system.summary(scoreboard.further.script_tokens)
        by_kind.setdefault(what, {})[name] = _settings(scoreboard, system)
    for what, of_kind in by_kind.items():
        settings_used = list(of_kind.values())
        shared = [key for key in settings_used[0] if all(key in settings for settings in settings_used)]
        usual = {key: mode(settings[key] for settings in settings_used) for key in shared}
        used = dict.fromkeys(
            backbone for name in of_kind for backbone in scoreboard.lineup.systems[name].backbones
        )
        details = [f"on {listing(used)}"] if used else []
        if usual:
            details.append(_spelt_out(usual.items()))
        in_brackets = f" ({'; '.join(details)})" if details else ""
        yield f"For {_named(list(of_kind))} we used {what}{in_brackets}."
        exceptions: dict[str, list[str]] = {}
        for name, settings in of_kind.items():
            if changed := [(key, value) for key, value in settings.items() if usual.get(key) != value]:
                exceptions.setdefault(_spelt_out(changed), []).append(name)
        if exceptions:
            listed = "; ".join(f"{listing(names)} had {changed}" for changed, names in exceptions.items())
            yield f"Of these, {listed}."
    mixes = {system.entry.mix: system.tasks for system in scoreboard.lineup.systems.values()}
    if len(mixes) > 1:
        listed = listing(f"{mix} ({', '.join(of_mix)})" for mix, of_mix in mixes.items())
        yield f"Each system answers one mix of tasks; the mixes are {listed}."


def backbones(scoreboard: Scoreboard) -> Iterator[str]:
    described = []
    for name in scoreboard.lineup.backbones:
        loading = [
            system.name for system in scoreboard.lineup.systems_on(name) if not system.traits.reads_once
        ]
        steps = (of_step for system in loading for of_step in scoreboard.further.job_records[system].values())
        records = chain(*steps, scoreboard.further.reading_records.get(name, []))
        commits = {
            record["model_commit"][:COMMIT_LETTERS] for record in records if record.get("model_commit")
        }
        is_local = name in scoreboard.further.local_backbones
        model = model_name(scoreboard.study.backbones[name].model, is_local)
        if is_local:
            model = f"the local model {model}"
        described.append(f"{name} is {model}{f' at commit {listing(sorted(commits))}' if commits else ''}")
    if described:
        yield f"The backbone {'; '.join(described)}."


def ensembles(scoreboard: Scoreboard) -> Iterator[str]:
    lineup = scoreboard.lineup
    for name in filter(lineup.tasks_of.__contains__, scoreboard.study.ensembles):
        members = listing(scoreboard.study.ensembles[name].members)
        if lineup.is_selection(name):
            yield scoreboard.worded(
                f"In each fold, {name} is the one of {members} that scored best on the other folds."
            )
            continue
        ways: dict[str, list[str]] = {}
        combiners = {task: lineup.combiner(name, task) for task in lineup.tasks_of[name]}
        for task, combiner in combiners.items():
            if combiner:
                is_vote = lineup.is_vote(name) and combiner.counts_votes
                ways.setdefault("their votes" if is_vote else combiner.describe(), []).append(task)
        how = listing(
            f"{way} for {listing(of_way)}" if len(ways) > 1 else way for way, of_way in ways.items()
        )
        if not scoreboard.study.ensembles[name].is_held_out:
            how += ", as judged on the posts that it is scored on"
        elif any(combiner and combiner.learns for combiner in combiners.values()):
            how += ", fitted for each fold to the other folds"
        yield scoreboard.worded(f"The ensemble {name} combines {members} by taking {how}.")
        for task in combiners if lineup.is_cascade(name) else []:
            share = is_passed_on(scoreboard.heldout.tables[name, task]).mean()
            yield f"For {task}, the cascade passed {share:.0%} of the posts on to {lineup.members(name)[-1]}."


def _is_unchanged(scoreboard: Scoreboard, name: str, task: str) -> bool:
    """Return whether it gives hard answers to a choice, and the rule left each as it was."""
    if name not in scoreboard.lineup.systems or not scoreboard.lineup.has_hard_answers(name):
        return False
    given = scoreboard.heldout.probabilities(name, task).dropna().idxmax(axis=1)
    return bool((scoreboard.heldout.answers(name, task).reindex(given.index) == given).all())


def rules(scoreboard: Scoreboard) -> Iterator[str]:
    lineup, any_learns = scoreboard.lineup, False
    for task in lineup.tasks:
        names, rule = scoreboard.heldout.answering(task), lineup.study_rule(task)
        keeping = [name for name in names if lineup.keeps_answers(name, task)]
        if keeping == names:
            yield f"For {task}, every system was scored on its own answers, with no further rule."
            continue
        how = scoreboard.in_unit(scoreboard.worded(rule.describe()), task).removeprefix("Nested: ")
        yield f"For {task}, the rule was {rule.title}: {how[0].lower()}{how[1:]}"
        if keeping:
            yield f"It was not applied to the hard answers of {listing(keeping)}."
        if rule.learns and isinstance(scoreboard.codebook.tasks[task], ChoiceTask):
            same = [name for name in names if name not in keeping and _is_unchanged(scoreboard, name, task)]
            if same:
                yield f"It changed none of the hard answers of {listing(same)}."
        any_learns = any_learns or rule.learns
    combiners = (lineup.combiner(name, task) for name, task in scoreboard.heldout.tables)
    is_nested = any(combiner and combiner.learns for combiner in combiners)
    if scoreboard.study.validation and (any_learns or is_nested):
        yield scoreboard.slices_note


def final(scoreboard: Scoreboard) -> Iterator[str]:
    if chosen := scoreboard.study.final:
        yield f"The final system is {listing(f'{name} for {task}' for task, name in chosen.items())}."
    if refitted := list(filter(scoreboard.lineup.is_refitted, scoreboard.lineup.systems)):
        yield f"For new and test posts, we fitted {_named(refitted)} once more, to all labelled posts."
    if any(scoreboard.lineup.systems[name].traits.chooses_epoch for name in refitted):
        yield "A refitted encoder still kept one fold back, to choose its epoch."
    if tuned := scoreboard.study.tables.tuned:
        yield f"The settings of {listing(tuned)} were chosen by these scores, which flatters them."


def test_sets(scoreboard: Scoreboard) -> Iterator[str]:
    for test in scoreboard.further.tests.values():
        named = "test set" if test.name == TEST else f"test set {test.name}"
        yield f"The {named} has {_counted(test.all_posts)}; no model or rule was fitted to its labels."
        if test.whole and PLACE in test.posts:
            yield from test.remarks
        elif test.whole:
            yield f"Its scores are of the {len(test.posts)} posts that are no copies of training posts."
        yield from test.leaks


def intervals(scoreboard: Scoreboard) -> Iterator[str]:
    lineup = scoreboard.lineup
    answered = ((name, task) for task in lineup.tasks for name in scoreboard.heldout.answering(task))
    if any(scoreboard.main(name, task).n < scoreboard.labelled(task) for name, task in answered):
        yield "A system's scores leave out the posts that it did not answer."
    yield (
        f"Each 95% interval comes from {scoreboard.study.intervals.resamples} bootstrap resamples of the "
        f"{scoreboard.unit}, with models and rules held fixed: Student's t on the resamples' standard "
        "deviation, or Wilson's interval for a plain share."
    )
    if count := len(tested(scoreboard)):
        corrected = (
            f", and the p-values of the {count} comparisons have Holm's correction" if count > 1 else ""
        )
        compared = f"Systems were compared on the posts that both answered, in the same resamples{corrected}."
        yield scoreboard.in_unit(compared, *lineup.tasks)
