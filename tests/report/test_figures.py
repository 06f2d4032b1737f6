"""No figure loses text at its edges, on a page or on a phone."""

from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.text import Text

from riskfold.report import catalogue
from riskfold.report.figures import plots
from riskfold.report.figures.layout import PAGE_WIDTH, PHONE_WIDTH, wrap
from riskfold.run.jobs.report import _read_further
from riskfold.run.jobs.tables import read_scoreboard

pytestmark = pytest.mark.xdist_group("published")


def assert_fits(drawer, scoreboard, task, width):
    with plots.drawn(drawer, scoreboard, task, width) as figure:
        figure.draw_without_rendering()
        content, (right, top) = figure.get_tightbbox(), figure.get_size_inches()
        assert right <= width
        assert 0 <= content.x0 < content.x1 <= right, drawer
        assert 0 <= content.y0 < content.y1 <= top, drawer
        for axes in figure.axes:
            assert min(axes.bbox.width, 4 * axes.bbox.height) / figure.dpi > 1.2, drawer
            for texts in (axes.texts, axes.get_xticklabels(), axes.get_yticklabels()):
                boxes = map(Text.get_window_extent, texts)
                assert not any(first.overlaps(second) for first, second in combinations(boxes, 2)), drawer


@pytest.mark.parametrize("study", ["troubled_study", "users_study"])
@pytest.mark.parametrize("width", [PAGE_WIDTH, PHONE_WIDTH])
def test_all_text_lies_inside_the_figure(request, study, width):
    plan = request.getfixturevalue(study)
    scoreboard = read_scoreboard(plan, _read_further(plan))
    drawers = [drawer for kind in catalogue.task_tables(plan, "risk") for drawer in kind.drawers.values()]
    assert len(drawers) > 5
    for drawer in drawers:
        assert_fits(drawer, scoreboard, "risk", width)


@pytest.mark.parametrize("count", [7, 20])
@pytest.mark.parametrize("width", [PAGE_WIDTH, PHONE_WIDTH])
def test_a_confusion_matrix_of_many_long_labels_fits(monkeypatch, count, width):
    labels = [f"prior self-harm or thought/attempt {number}" for number in range(count)]
    monkeypatch.setattr(plots, "confusion_counts", lambda *_: np.full((count, count + 1), 1234))
    scoreboard = SimpleNamespace(
        notes=[],
        held_out="out-of-fold",
        lead=lambda task: "words",
        labels=lambda task: labels,
        roles=lambda name, task: (),
        in_unit=lambda text, task: text,
    )
    assert_fits(plots.confusion, scoreboard, "risk", width)


def test_a_name_breaks_only_if_it_must_and_then_at_a_joint():
    assert wrap("the qwen2.5-7b_all (best)", 16) == "the\nqwen2.5-7b_all\n(best)"
    assert wrap("qwen2.5-7b_risk+evidence", 16) == "qwen2.5-7b_\nrisk+evidence"
    assert wrap("x" * 20, 16).split() == ["x" * 15, "x" * 5]
