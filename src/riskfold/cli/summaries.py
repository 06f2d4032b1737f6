"""The commands' reports, for people."""

from collections.abc import Mapping
from typing import Any

from riskfold.core.errors import bullet_list


def _block(heading: str, values: Mapping[str, Any]) -> str:
    width = max(map(len, values))
    return "\n".join([heading, *(f"  {name:<{width}}  {value:>6}" for name, value in values.items())])


def _lists(report: Mapping[str, Any], *keys: str) -> list[str]:
    return [f"{key.capitalize()}\n{bullet_list(report[key])}" for key in keys if report[key]]


def audit_summary(report: Mapping[str, Any]) -> str:
    blocks = [f"{report['posts']} posts from {report['users']} users"]
    blocks += [_block(task, counts.get("labels", counts)) for task, counts in report["tasks"].items()]
    return "\n\n".join([*blocks, *_lists(report, "dropped", "warnings")])


def evaluation_summary(report: Mapping[str, Any]) -> str:
    def shown(scores: Mapping[str, float | None]) -> dict[str, str]:
        return {name: "n/a" if value is None else f"{value:.4f}" for name, value in scores.items()}

    blocks = [
        _block(f"{task} ({report['scored'][task]} of {report['posts']} posts)", shown(scores))
        for task, scores in report["tasks"].items()
    ]
    blocks.append(_block("overall", shown({"composite": report["composite"], **report["subscores"]})))
    return "\n\n".join([*blocks, *_lists(report, "warnings")])
