"""The report of `riskfold evaluate`, for people."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from riskfold.analysis.scores import OVERALL
from riskfold.core.errors import bullet_list


def evaluation_summary(report: Mapping[str, Any]) -> str:
    blocks = [*_score_blocks(report, "")]
    if "comparison" in report:
        blocks.append(
            "\n".join(["PREDICTED minus --against, on the posts that both answer", *_tests(report)])
        )
    for column, groups in report.get("by", {}).items():
        for value, own in groups.items():
            blocks += _score_blocks(own, f"{column} = {value!r}: ")
    if report["users"] < report["posts"]:
        blocks.append(f"Brackets: 95% intervals from resampling the {report['users']} users.")
    else:
        blocks.append(
            "Brackets: 95% intervals from resampling posts. They are too narrow if a user has several:\n"
            "name the column of users with --gold-column user=NAME."
        )
    return "\n\n".join(blocks + [f"Warnings\n{bullet_list(report['warnings'])}"] * bool(report["warnings"]))


def _number(value: float | None) -> str:
    return "n/a" if value is None else f"{value:z.4f}"


def _interval(bounds: Sequence[float] | None) -> str:
    return f"[{_number(bounds[0])}, {_number(bounds[1])}]" if bounds else ""


def _score_blocks(report: Mapping[str, Any], prefix: str) -> Iterator[str]:
    means = {"composite": report["composite"], **report["subscores"]}
    for task, scores in (report["tasks"] | {OVERALL: means}).items():
        count = "" if task == OVERALL else f" ({report['scored'][task]} of {report['posts']} posts)"
        width, intervals = max(map(len, scores)), report["intervals"][task]
        lines = (
            f"  {name:<{width}}  {_number(value):>6}  {_interval(intervals.get(name))}".rstrip()
            for name, value in scores.items()
        )
        yield "\n".join([f"{prefix}{task}{count}", *lines])


def _tests(report: Mapping[str, Any]) -> Iterator[str]:
    for test in report["comparison"]:
        yield (
            f"  {test['task']} {test['metric']}: {_number(test['difference'])} "
            f"{_interval(test['interval'])}, p {_number(test['p'])}, "
            f"Holm p {_number(test['holm_p'])} ({test['posts']} posts)"
        )
