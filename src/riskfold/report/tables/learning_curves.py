"""How a system's score grows with the posts that it learns from."""

from typing import TYPE_CHECKING

from riskfold.report.scoreboard import Scoreboard, title
from riskfold.report.table import Cell, Table
from riskfold.report.text.wording import unit_of
from riskfold.study.lineup import Lineup

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NOTE = (
    "Every point is scored on the same posts, and its rule is fitted to them as usual. A smaller share's "
    "{unit} are among a larger one's. The intervals leave out how another draw of {unit} would vary."
)


def curves(lineup: Lineup, task: str) -> dict[str, list[str]]:
    """Systems that differ in `user_share` alone, smallest share first, under the name of the last."""
    by_recipe: dict[str, list[str]] = {}
    for system in sorted(lineup.systems.values(), key=lambda system: system.entry.user_share):
        if task in system.tasks:
            # A training key that is left out takes the study's value, which need not be its default.
            recipe = system.entry.model_dump_json(exclude={"user_share"}, exclude_unset=True)
            by_recipe.setdefault(recipe, []).append(system.name)
    return {
        names[-1]: names
        for names in by_recipe.values()
        if len({lineup.systems[name].entry.user_share for name in names}) > 1
    }


def table(scoreboard: Scoreboard, task: str) -> Table:
    metric, lineup = scoreboard.codebook.tasks[task].metric, scoreboard.lineup
    names = [name for curve in curves(lineup, task).values() for name in curve]
    rows: list[list[Cell]] = [
        [
            scoreboard.named(name, task),
            f"{lineup.systems[name].entry.user_share:.1%}".replace(".0%", "%"),
            scoreboard.further.training_size(name, task),
            scoreboard.cell(name, task, metric),
        ]
        for name in names
    ]
    training = scoreboard.further.training_part
    unit = scoreboard.unit if training is None else unit_of(training["user"])
    caption = f"{task}: {scoreboard.held_out} {title(metric)}, by the share of {unit} that were learnt from."
    header = ["system", f"share of {unit}", "training posts", title(metric)]
    notes = [NOTE.format(unit=unit), *scoreboard.task_notes(task, names)]
    if not scoreboard.study.validation:
        notes.append("Training posts: the mean over the folds.")
    return scoreboard.table(caption, header, rows, notes)


def figure(figure: "Figure", scoreboard: Scoreboard, task: str) -> list[str]:
    lines = curves(scoreboard.lineup, task)
    figure.set_size_inches(5.5, 3.6 + 0.2 * len(lines))
    axes = figure.add_subplot()
    for label, names in lines.items():
        posts = [scoreboard.further.training_size(name, task) for name in names]
        scores = [scoreboard.main(name, task) for name in names]
        (line,) = axes.plot(posts, [score.value for score in scores], marker="o", markersize=4, label=label)
        low, high = [score.low for score in scores], [score.high for score in scores]
        axes.fill_between(posts, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
    metric = title(scoreboard.codebook.tasks[task].metric)
    axes.set(xlabel="training posts", ylabel=f"{task}: {scoreboard.held_out} {metric}", xlim=(0, None))
    figure.legend(frameon=False, loc="outside upper left")
    return ["Bands: 95% intervals."]
