"""The report of `riskfold evaluate`, for people."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from riskfold.analysis.scores import OVERALL
from riskfold.cli.terminal import headed_list, text_table


def evaluation_summary(report: Mapping[str, Any]) -> str:
    blocks = [*_score_blocks(report, "")]
    if "comparison" in report:
        blocks.append(_comparison(report["comparison"]))
    for column, groups in report.get("by", {}).items():
        for value, of_group in groups.items():
            blocks += _score_blocks(of_group, f"{column} = {value!r}: ")
    if report["users"] < report["posts"]:
        blocks.append(f"Brackets: 95% intervals from resampling the {report['users']} users.")
    else:
        blocks.append(
            "Brackets: 95% intervals from resampling posts. They are too narrow if a user has several:\n"
            "name the column of users with --gold-column user=NAME."
        )
    if report["warnings"]:
        blocks.append(headed_list("Warnings", report["warnings"]))
    return "\n\n".join(blocks)


def _number(value: float | None) -> str:
    return "n/a" if value is None else f"{value:z.4f}"


def _interval(bounds: Sequence[float] | None) -> str:
    return f"[{_number(bounds[0])}, {_number(bounds[1])}]" if bounds else ""


def _score_blocks(report: Mapping[str, Any], prefix: str) -> Iterator[str]:
    means = {"composite": report["composite"], **report["subscores"]}
    for task, scores in (report["tasks"] | {OVERALL: means}).items():
        count = "" if task == OVERALL else f" ({report['scored'][task]} of {report['posts']} posts)"
        intervals = report["intervals"][task]
        rows = [[name, _number(value), _interval(intervals.get(name))] for name, value in scores.items()]
        yield text_table(rows, right_aligned=[1], heading=f"{prefix}{task}{count}")


def _comparison(tests: Sequence[Mapping[str, Any]]) -> str:
    rows = [["task", "metric", "difference", "interval", "p", "Holm p", "posts"]]
    for test in tests:
        difference = _number(test["difference"]), _interval(test["interval"])
        p_values = _number(test["p"]), _number(test["holm_p"])
        rows.append([test["task"], test["metric"], *difference, *p_values, test["posts"]])
    heading = "PREDICTED minus --against, on the posts that both answer"
    return text_table(rows, right_aligned=range(2, 7), heading=heading)
