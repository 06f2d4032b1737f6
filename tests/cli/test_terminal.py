import pytest

from riskfold.cli.summaries import audit_summary, status_summary
from riskfold.cli.terminal import text_table
from riskfold.plan.status import FoldStatus


@pytest.fixture(autouse=True, params=["xterm-256color", "dumb"])
def narrow_terminal(request, monkeypatch):
    for name, value in {"COLUMNS": "20", "FORCE_COLOR": "1", "TERM": request.param}.items():
        monkeypatch.setenv(name, value)


def test_columns_align_by_the_width_of_their_letters():
    text = text_table([["自殺", 7, "a"], ["other", 1234, ""]], right_aligned=[1], heading="risk")
    assert text == "risk\n  自殺      7  a\n  other  1234"


def test_a_label_stays_as_it_was_written():
    labels = ["[bold]x[/bold]", "[/]", ":smile:", "'quoted' 12 None", "back\\[slash]", "not_annotated"]
    counts = {"labels": dict.fromkeys(labels, 3), "not_annotated": 3}
    report = {"posts": 9, "users": 2, "tasks": {"risk": counts}, "dropped": [], "warnings": ["[red] :x:"]}
    text = audit_summary(report)
    shown = [line.removesuffix("3").strip() for line in text.split("\n\n")[1].splitlines()]
    assert shown == ["risk", *labels, "not_annotated"]
    assert text.endswith("Warnings\n  - [red] :x:")


def test_no_name_cause_or_path_is_cut_or_wrapped():
    system, cause, log = (
        "system_" * 11,
        "out of memory [rank 0] " * 9 + "0.123456",
        "my results/" * 30 + "a.log",
    )
    lines = status_summary([FoldStatus(system, 0, "failed", "train", cause, log)]).splitlines()
    assert lines[0] == f"{system}  fold 0  failed  training: {cause}"
    assert [line.strip() for line in lines[1:4]] == [f"log: {log}", "", "1 failed"]
