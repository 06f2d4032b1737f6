"""What can be wrong between the parts of a study config. Each problem begins with its key."""

from collections.abc import Collection, Iterator, Mapping
from itertools import product

from riskfold.core.codebook import ChecklistTask, ChoiceTask, Codebook, Columns, SpansTask
from riskfold.core.errors import suggest
from riskfold.study.config import Study
from riskfold.systems.kinds import BackboneEntry, EncoderEntry, Entry, HostedEntry, ImportedEntry, TfidfEntry


def unknown(key: str, names: Collection[str], known: Collection[str], what: str) -> Iterator[str]:
    for name in names:
        if name not in known:
            yield f"{key}: there is no {what} {name!r}; {suggest(name, known)}"


def unknown_references(study: Study, codebook: Codebook) -> Iterator[str]:
    tasks = codebook.tasks
    yield from unknown("data.columns", study.data.columns, [*Columns.model_fields, *tasks], "column role")
    if study.folds.stratify:
        choices = [name for name, task in tasks.items() if isinstance(task, ChoiceTask)]
        yield from unknown("folds.stratify", [study.folds.stratify], choices, "choice task")
    for name, mix in study.mixes.items():
        yield from unknown(f"mixes.{name}", mix.tasks, tasks, "task")
    for index, grid in enumerate(study.grid):
        yield from unknown(f"grid.{index}.backbones", grid.backbones, study.backbones, "backbone")
        yield from unknown(f"grid.{index}.mixes", grid.mixes, study.mixes, "mix")
    for name, entry in study.systems.items():
        if isinstance(entry, BackboneEntry):
            yield from unknown(f"systems.{name}.backbone", [entry.backbone], study.backbones, "backbone")
        if isinstance(entry, HostedEntry):
            yield from unknown(f"systems.{name}.host", [entry.host], study.hosts, "host")
        yield from unknown(f"systems.{name}.mix", [entry.mix], study.mixes, "mix")
    for name, ensemble in study.ensembles.items():
        yield from unknown(f"ensembles.{name}.tasks", ensemble.tasks or [], tasks, "task")
    yield from unknown("final", study.final, tasks, "task")


def system_problems(name: str, entry: Entry, study: Study, codebook: Codebook) -> Iterator[str]:
    key, tasks = f"systems.{name}", {task: codebook.tasks[task] for task in study.mixes[entry.mix].tasks}
    match entry:
        case EncoderEntry() if len(tasks) > 1:
            yield f"{key}.mix: an encoder learns one task, and {entry.mix!r} has {len(tasks)}"
        case TfidfEntry() if any(isinstance(task, SpansTask) for task in tasks.values()):
            yield f"{key}.mix: TF-IDF cannot answer a spans task; give it a mix without one"
        case ImportedEntry():
            yield from unknown(f"{key}.columns", entry.columns, ["row_id", "post", *tasks], "column role")
            yield from unknown(f"{key}.own_labels", entry.own_labels, tasks, "task in its mix")
        case HostedEntry():
            for task_name, task in tasks.items():
                prompts = [entry.prompt] if entry.prompt else []
                yield from unknown(f"{key}.prompt", prompts, task.hosted_prompts, f"{task_name} prompt")
            host, way_out = study.hosts[entry.host], f"or list {entry.host} under not_run"
            if not host.url:
                yield f"hosts.{entry.host}.url: give the address of its API, {way_out}"
            elif not host.is_local and not host.allow_sending_posts:
                yield (
                    f"hosts.{entry.host}.allow_sending_posts: posts would leave this machine for {host.url}. "
                    f"Set it to true only if your data's terms allow that, {way_out}"
                )


def ensemble_problems(
    study: Study, codebook: Codebook, tasks_of: Mapping[str, list[str]], decided: Collection[str]
) -> Iterator[str]:
    for name, ensemble in study.ensembles.items():
        key, members = f"ensembles.{name}", ensemble.members
        if strangers := list(unknown(f"{key}.members", members, tasks_of, "system")):
            yield from strangers
            continue
        if len(set(members)) < len(members):
            yield f"{key}.members: a system is listed twice"
        if ensemble.min_votes and ensemble.min_votes > len(members):
            yield f"{key}.min_votes: {ensemble.min_votes} is more than its {len(members)} members"
        tasks = ensemble.tasks or sorted(set.intersection(*(set(tasks_of[member]) for member in members)))
        if not tasks:
            yield f"{key}.members: their mixes share no task"
        for task, member in product(tasks, members):
            if task not in tasks_of[member]:
                yield f"{key}.tasks: the mix of {member!r} lacks the task {task!r}"
        for task in tasks:
            if ensemble.select and not isinstance(codebook.tasks[task], ChecklistTask):
                yield f"{key}.select: {task!r} is no checklist; name the checklists under tasks"
        for member in members:
            if ensemble.select and member not in decided:
                yield f"{key}.select: {member!r} gives probabilities, not yes or no; average it instead"
