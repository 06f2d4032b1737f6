"""docs/method.md, against the metrics that riskfold computes."""

from manual import page_text

from riskfold.core.metrics import METRICS


def test_every_metric_is_defined():
    section = page_text("method.md").partition("\n## Metrics\n")[2].partition("\n## ")[0]
    assert [name for name in METRICS if f"`{name}`" not in section] == []
