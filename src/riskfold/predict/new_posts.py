"""`riskfold predict`: a study's final system on new posts."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import pandas as pd
from rich.console import Console
from rich.progress import Progress

from riskfold.combine.combiners import stack_members
from riskfold.core.codebook import Columns
from riskfold.core.errors import Refusal
from riskfold.data.read import read_posts
from riskfold.predict.guard import check_output
from riskfold.predict.output import FORMATS, PredictedPosts
from riskfold.predict.predictor import Predictor
from riskfold.run.pooling import join_folds
from riskfold.run.workspaces import workspace
from riskfold.systems.workspace import POSTS_CUT, LastModel, Posts


@dataclass(frozen=True)
class Options:
    """The options of `riskfold predict`."""

    rate_match: bool = False
    columns: Mapping[str, str] = field(default_factory=dict)
    moved_models: Mapping[str, Path] = field(default_factory=dict)
    device: str | None = None
    allow_sending_posts: bool = False
    overwrite: bool = False


def predict_file(results: Path, path: Path, out: Path, options: Options) -> list[str]:
    """Returns what the user must know of the answers."""
    check_output(out, path, results, overwrite=options.overwrite)
    predictor = Predictor.load(results, options.moved_models)
    plan = predictor.plan
    _check_systems(predictor, options)
    # The study's names of columns are looked for, but this file need not have its id column.
    usual = {role: name for role, name in plan.study.data.columns.items() if role in Columns.model_fields}
    codebook = plan.codebook.model_copy(update={"columns": plan.codebook.columns.model_copy(update=usual)})
    rows = read_posts(path, codebook, [], options.columns)
    posts = rows.frame["post"].sort_index().to_dict()
    replies = out.with_name(f"{out.name}.replies")
    tables, cut = _system_tables(predictor, posts, replies, options.device)
    file_rows = [] if rows.has_ids else [rows.numbers[row_id] for row_id in rows.frame.index]
    predicted = PredictedPosts({row_id: rows.texts[row_id] for row_id in rows.frame.index}, file_rows)
    final = _final_tables(predictor, tables)
    notes = [f"{name} read only the start of {count} long post(s)." for name, count in cut.items() if count]
    for task, table in final.items():
        rule = predictor.rules[task]
        if source := plan.lineup.level_source(plan.study.final[task], task):
            level_rule, levels = predictor.rules[source[1]], final[source[1]]
            decide = level_rule.apply if options.rate_match else level_rule.apply_alone
            rule = rule.with_levels(answered=decide(levels))
        notes += predicted.add(task, table, rule, over_a_file=options.rate_match)
    if replies.exists():
        notes.append(f"The hosts' replies, which can quote posts, are kept in {replies} for the next run.")
    FORMATS[out.suffix.lower()].write(predicted, out)
    if file_rows:
        notes.append("The file has no id column, so its posts are numbered from 1.")
        if empty := file_rows[-1] - file_rows[0] + 1 - len(file_rows):
            notes.append(
                f"{empty} empty row(s) between them have no answer. Pair the two files by 'row in file'."
            )
    written = (
        f"Wrote {len(posts)} post(s) to {out}. For research only: decide nothing about a person by them."
    )
    return [*plan.notes, *notes, written]


def _final_tables(
    predictor: Predictor, tables: Mapping[tuple[str, str], pd.DataFrame]
) -> dict[str, pd.DataFrame]:
    """Per task, in the codebook's order: the predictions of its final system or ensemble."""
    plan, final = predictor.plan, {}
    for task in filter(plan.study.final.__contains__, plan.codebook.tasks):
        if combiner := predictor.combiners.get(task):
            members = {member: tables[member, task] for member in combiner.members}
            final[task] = combiner.apply(stack_members(members))
        else:
            final[task] = tables[plan.study.final[task], task]
    return final


def _check_systems(predictor: Predictor, options: Options) -> None:
    predictor.require_trained()
    for system in predictor.systems:
        if not system.traits.answers_new_posts:
            raise Refusal(
                f"The final system uses {system.name}, whose answers come from a file. "
                "It cannot read new posts."
            )
        if system.host is not None:
            host = predictor.plan.study.hosts[system.host]
            # The study's consent was given for the study's posts.
            if not host.is_local and not options.allow_sending_posts:
                raise Refusal(
                    f"{system.name} would send these posts to {host.url}. "
                    "Add --allow-sending-posts only if their terms allow that."
                )
        system.check_ready()


def _system_tables(
    predictor: Predictor, posts: Posts, replies: Path, device: str | None
) -> tuple[dict[tuple[str, str], pd.DataFrame], dict[str, int]]:
    """Per system and task: the predictions of all folds. And per system: how many posts it cut."""
    plan, systems = predictor.plan, predictor.systems
    base_models = {system.name: predictor.base_model(system) for system in systems}
    if any(system.host for system in systems):
        replies.mkdir(mode=0o700, parents=True, exist_ok=True)
    if any(base_models.values()):
        from transformers.utils.logging import disable_progress_bar

        # That of loading weights would break into ours.
        disable_progress_bar()
    passes = sum(len(predictor.tasks_of(system)) * len(plan.folds_of(system.name)) for system in systems)
    parts: dict[tuple[str, str], list[pd.DataFrame]] = defaultdict(list)
    cut = {}
    with Progress(console=Console(stderr=True)) as progress:
        bar = progress.add_task("Predicting", total=passes * len(posts))
        last_model, advance = LastModel(), partial(progress.advance, bar)
        for system in systems:
            for fold in plan.folds_of(system.name):
                work = workspace(plan, system, fold, "unlabelled", base_models[system.name])
                work = replace(work, replies=replies, device=device, last_model=last_model, advance=advance)
                tables = system.open(work).score(predictor.tasks_of(system), posts, "unlabelled")
                cut[system.name] = work.record.get(POSTS_CUT, 0)
                for task, table in tables.items():
                    parts[system.name, task].append(table)
                progress.update(bar, completed=sum(map(len, parts.values())) * len(posts))
    return {key: join_folds(plan, of_folds, "unlabelled") for key, of_folds in parts.items()}, cut
