"""The ablation table."""

from riskfold.analysis.comparisons import Pair
from riskfold.analysis.heldout import HeldOut
from riskfold.core.metrics import METRICS, scorable
from riskfold.report.scoreboard import Scoreboard, title
from riskfold.report.table import MarkedScore, Row, Table
from riskfold.study.lineup import NOT_RUN
from riskfold.study.publishing import Predict, Variant


def _under(heldout: HeldOut, variant: Variant) -> HeldOut:
    """Return the same predictions, answered by the variant's rules."""
    decisions = heldout.study.decisions.overridden(variant.decisions, heldout.codebook.tasks)
    # Without `final`, every row's evidence follows the level from its own system.
    study = heldout.study.without_new_posts().model_copy(update={"decisions": decisions})
    # These can ask for what only the study's own rules give, such as the metric `missed_share`.
    study = study.model_copy(update={"predict": Predict(), "comparisons": []})
    names = {variant.system, *heldout.lineup.members(variant.system)}
    tables = {key: table for key, table in heldout.tables.items() if key[0] in names}
    return HeldOut(tables, heldout.posts, study, heldout.codebook)


def _pair(heldout: HeldOut, task: str, *sides: tuple[HeldOut, str]) -> Pair:
    """Score two variants' systems as the study does, whichever labels their own rules make high risk."""
    shared = scorable(heldout.posts[task], *(side.answers(name, task) for side, name in sides))
    is_ranked = METRICS[heldout.codebook.tasks[task].metric].needs_probabilities
    return Pair(
        *(
            heldout.score_answers(
                task, side.answers(name, task)[shared], side.probabilities(name, task) if is_ranked else None
            )
            for side, name in sides
        )
    )


def ablation(scoreboard: Scoreboard) -> Table:
    heldout, variants = scoreboard.heldout, scoreboard.study.tables.ablation
    (whole_name, whole), *_ = variants.items()
    reference = _under(heldout, whole)
    tasks = {task: scoreboard.codebook.tasks[task] for task in scoreboard.lineup.all_tasks_of[whole.system]}
    rows, warnings = list[Row](), []
    for name, variant in variants.items():
        answered = reference if name == whole_name else _under(heldout, variant)
        rows.append([name])
        for task in tasks:
            if task not in scoreboard.lineup.all_tasks_of[variant.system]:
                rows[-1] += [None, None]
            elif variant.system not in answered.answering(task) or whole.system not in reference.answering(
                task
            ):
                rows[-1] += [NOT_RUN, None]
            else:
                pair = _pair(heldout, task, (answered, variant.system), (reference, whole.system))
                change = None if name == whole_name else MarkedScore.of(pair.difference)
                rows[-1] += [scoreboard.marked(pair.first, task, variant.system), change]
                warnings += [f"{name}: {text}" for text in answered.rule_warnings(variant.system, task)]
    header = ["variant"]
    for task, asked in tasks.items():
        header += [f"{task}, {title(asked.metric)}", f"{task}, change"]
    notes = [
        f"Each change is the row's score minus that of {whole_name}, on the posts that both answered. Its "
        "interval is paired, and is not corrected for multiple comparisons.",
        *warnings,
    ]
    return scoreboard.table(f"Ablation: {scoreboard.held_out} scores of each variant.", header, rows, notes)
