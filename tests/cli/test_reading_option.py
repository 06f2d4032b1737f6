"""`--reading`, in the commands."""

import json

from typer.testing import CliRunner

from riskfold.cli.main import app


def test_check_and_evaluate_read_a_file_without_a_header(tmp_path):
    (book := tmp_path / "book.yaml").write_text(
        "tasks: {level: {kind: choice, labels: [low, high], prompt: '{post}'}}"
    )
    (path := tmp_path / "posts.tsv").write_text("Calm.\t0\ta\nWorn out.\t1\tb\nTired.\t1\tc\n")
    options = [
        "--codebook",
        book,
        "--json",
        "--reading",
        "header=[post,level,row_id]",
        "--reading",
        "codes.level=from 0",
    ]

    def run(*arguments):
        return json.loads(CliRunner().invoke(app, list(map(str, [*arguments, *options]))).stdout)

    assert run("check", path)["tasks"]["level"]["labels"] == {"low": 1, "high": 2}
    assert run("evaluate", path, path)["tasks"]["level"]["accuracy"] == 1
