"""The report of `riskfold evaluate` as text for a terminal."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from riskfold.analysis.scores import OVERALL
from riskfold.cli.terminal import closing_notes, interval_text, number_text, text_table


def evaluation_summary(report: Mapping[str, Any]) -> str:
    blocks = [*_score_blocks(report, "")]
    if "comparison" in report:
        heading = "PREDICTED minus --against, on the posts that both answer"
        blocks.append(comparison_table(report["comparison"], heading))
    for column, groups in report.get("by", {}).items():
        for value, of_group in groups.items():
            blocks += _score_blocks(of_group, f"{column} = {value!r}: ")
    return "\n\n".join([*blocks, *closing_notes(report, "--gold-column")])


def _score_blocks(report: Mapping[str, Any], prefix: str) -> Iterator[str]:
    means = {"composite": report["composite"], **report["subscores"]}
    for task, scores in (report["tasks"] | {OVERALL: means}).items():
        unit = "users" if task in report.get("user_tasks", ()) else "posts"
        count = "" if task == OVERALL else f" ({report['scored'][task]} of {report[unit]} {unit})"
        intervals = report["intervals"][task]
        rows = [
            [name, number_text(value), interval_text(intervals.get(name))] for name, value in scores.items()
        ]
        yield text_table(rows, right_aligned=[1], heading=f"{prefix}{task}{count}")


def comparison_table(tests: Sequence[Mapping[str, Any]], heading: str, sides: Sequence[str] = ()) -> str:
    """Return a table of the paired tests, with the score of each of these `sides`."""
    rows = [["task", "metric", *sides, "difference", "interval", "p", "Holm p", "posts"]]
    for test in tests:
        scores = (number_text(test[key]) for key in (*sides, "difference"))
        p_values = _p_text(test["p"]), _p_text(test["holm_p"])
        count = f"{test['posts']} users" if "unit" in test else test["posts"]
        rows.append(
            [test["task"], test["metric"], *scores, interval_text(test["interval"]), *p_values, count]
        )
    return text_table(rows, right_aligned=range(2, len(rows[0])), heading=heading)


def _p_text(value: float | None) -> str:
    """Return a p-value as text, never rounded to 0."""
    return "<0.0001" if value is not None and value < 0.0001 else number_text(value)
