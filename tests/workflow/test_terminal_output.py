"""What a run prints, from real runs of a small study of TF-IDF systems."""

import re
import shutil
from collections import Counter

import pandas as pd
import preloaded
import pytest
from planted import planted_posts
from studies import StudyFolder, finish

pytestmark = pytest.mark.xdist_group("terminal")

SYSTEMS = {
    "words": {"kind": "tfidf", "mix": "labels"},
    "rare": {"kind": "tfidf", "mix": "labels", "min_users": 4},
    "floor": {"kind": "majority", "mix": "labels"},
}
ONE_FOLD = "results/tiny/systems/words/fold0/heldout"
SCORE = re.compile(r"^  (\w+): .+ (\d\.\d+) \(95% CI (\S+) to (\S+)\) on (\d+) posts, by (.+)$", re.MULTILINE)


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    """The study, and what it printed when it was run as users run it."""
    root = tmp_path_factory.mktemp("terminal")
    keys = {"backbones": {}, "grid": [], "mixes": {"labels": ["risk", "factors"]}, "systems": SYSTEMS}
    study = StudyFolder.small(root, "no model", **keys, final={"risk": "words"}, test="test.csv")
    study.edit("config.yaml", lambda config: config.update(notice="A long notice. " * 30))
    # Wrong labels, so that the scores differ from each other and from their bounds.
    study.edit("labelled.csv", lambda posts: posts.update(posts["risk"].shift()[::5]))
    tested = planted_posts(30, seed=2, prefix="T")
    tested.update(tested["risk"].shift()[::3])
    tested.assign(post=tested["post"] + " today").to_csv(root / "test.csv", index=False)
    planned = riskfold_plan(study)
    return study, study.snakemake(environment={}), planned


@pytest.fixture
def study(first_run, tmp_path):
    return first_run[0].copy(tmp_path)


def riskfold_plan(study):
    return finish(study.start("riskfold", "plan", environment=preloaded.environment()))


def ending(output):
    return output[output.index("Scores from") :]


def assert_calm(output):
    lines = output.splitlines()
    assert len(lines) <= 120 and max(map(len, lines)) <= 300


def fault_in_scoring(study, code):
    """An environment in which each job that scores with `words` first runs `code`."""
    hook = f"import os, sys\nif sys.argv[1:4] == ['job', 'score', 'words']:\n    {code}\n"
    return study.on_start_up(preloaded.client_code("command[1:4] != ['job', 'score', 'words']") + hook)


def test_a_run_lists_its_jobs_and_names_the_file_with_the_full_log(first_run):
    study, output, _ = first_run
    assert_calm(output)
    assert "] Predicted the held-out posts with words, fold 1\n" in output
    counts = re.findall(r"^\[ ?(\d+)/(\d+)\]", output, re.MULTILINE)
    assert counts == [(str(done), str(len(counts))) for done in range(1, len(counts) + 1)]
    log = (study.root / re.search(r"full log: (.*)", output)[1]).read_text()
    # With the target `all`.
    assert log.count("Finished jobid") == len(counts) + 1
    for noise in ("wildcards: system=words, fold=1", "Job stats", "Select jobs", "Elapsed time"):
        assert noise in log and noise not in output
    assert "Scoring risk" in (study.results / "logs/score/words/fold1.heldout.log").read_text()
    assert "Scoring risk" not in output


def test_a_run_ends_with_the_stored_scores_and_the_report(first_run):
    study, output, _ = first_run
    heldout, tested = (
        pd.read_parquet(study.results / name).set_index(["system", "task", "metric"])
        for name in ("metrics.parquet", "test_metrics.parquet")
    )
    best = heldout.xs(("factors", "macro_f1"), level=["task", "metric"])["value"].idxmax()
    expected = [
        ("risk", heldout.loc["words", "risk", "weighted_f1"], "the final system, words"),
        ("factors", heldout.loc[best, "factors", "macro_f1"], f"the best system, {best}"),
        ("risk", tested.loc["final (test)", "risk", "weighted_f1"], "the final system, words"),
    ]
    assert SCORE.findall(output) == [
        (task, *(f"{row[key]:.4f}" for key in ("value", "low", "high")), f"{row['n']:.0f}", system)
        for task, row, system in expected
    ]
    assert len({*expected[0][1], *expected[2][1]}) == 8
    assert re.search(r"Caution \(risk, factors\): .*optimistic", output)
    assert ending(output).count("notice") == 30
    assert output.endswith("Report: results/tiny/report.html\n")


def test_a_named_test_set_shows_its_leak_and_the_score_of_posts_predicted_singly(study):
    def add_test_set(config):
        config["tests"] = {"later": {"file": "later.csv", "systems": ["rare"]}}
        config["final"]["factors"] = "words"

    shutil.copy(study.root / "test.csv", study.root / "later.csv")
    user = pd.read_csv(study.root / "labelled.csv")["anon_user_id"][0]
    study.edit("later.csv", lambda posts: posts.update(pd.DataFrame({"anon_user_id": [user]})))
    study.edit("config.yaml", add_test_set)
    first, later = ending(study.snakemake()).split("Scores on the test set later:")
    together, singly = (
        pd.read_parquet(study.results / name).set_index(["system", "task", "metric"])["value"]
        for name in ("test_metrics.parquet", "test_metrics_alone.parquet")
    )
    key = "final (later)", "factors", "macro_f1"
    assert together[key] != singly[key]
    assert re.search(rf"factors: \D+1 {together[key]:.4f} .*\n.*on its own.*: {singly[key]:.4f} ", later)
    assert "not held out" in later and "not held out" not in first


def test_a_run_with_nothing_to_do_ends_in_the_same_way(first_run, study):
    output = study.snakemake()
    assert "Nothing to be done" in output and ending(output) == ending(first_run[1])
    assert study.snakemake("errors").endswith(": results/tiny/private/errors.html\n")


@pytest.mark.parametrize("change", ["config", "forced", "deleted"])
def test_scores_that_are_not_current_are_not_printed(study, change):
    if change == "config":
        study.edit("config.yaml", lambda config: config["systems"]["rare"].update(min_users=3))
    elif change == "deleted":
        shutil.rmtree(study.results / "systems/rare/fold1")
    output = study.snakemake(ONE_FOLD, *["--force"] * (change == "forced"))
    assert "not up to date" in output
    assert "CI" not in output and "report.html" not in output


def test_a_refusal_is_shown_as_it_happens_and_recalled_at_the_end(study):
    study.edit("config.yaml", lambda config: config["systems"]["rare"].update(min_users=1000))
    output = study.snakemake(status=1)
    assert_calm(output)
    during, at_the_end = re.split(r"^2 of \d+ jobs failed.*", output, flags=re.MULTILINE)
    for text in (during, at_the_end):
        assert all(f"held-out posts with rare, fold {fold}" in text for fold in "01")
        assert "no word was used by 1000 training users" in text
        assert "no word was used by" in (study.root / re.search(r"Log: (.*)", text)[1]).read_text()
    assert "95% CI" not in output and "Traceback" not in output


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        (
            "import typer; typer.Typer.__call__ = lambda *_, **__: int('long ' * 30 + 'x')",
            "ValueError: invalid",
        ),
        ("import typer; typer.Typer.__call__ = lambda *_, **__: {}['long ' * 200 + 'tail']", "long tail'"),
        ("os.kill(os.getpid(), 9)", "killed (SIGKILL). The usual cause is that it ran out of memory"),
        ("print('last words', flush=True); os._exit(3)", "Its log ends with:\n  last words"),
        ("os._exit(0)", "some output files are missing"),
    ],
)
def test_a_crash_is_shown_with_its_own_message(study, code, cause):
    options = ["--force", ONE_FOLD, "--latency-wait", "0"]
    output = study.snakemake(*options, status=1, environment=fault_in_scoring(study, code))
    assert_calm(output)
    assert output.count("Failed: predicting the held-out posts with words, fold 0") == 2
    assert output.count(cause) == 2
    assert "Log: results/tiny/logs/score/words/fold0.heldout.log" in output


def test_riskfolds_warnings_reach_the_screen_and_a_librarys_do_not(study):
    code = (
        "import atexit, logging; print('a bar', file=sys.stderr); "
        "names = 'riskfold.x', 'torch'; "
        "[atexit.register(logging.getLogger(name).warning, 'from %s', name) for name in names]"
    )
    output = study.snakemake("--force", ONE_FOLD, environment=fault_in_scoring(study, code))
    log = (study.results / "logs/score/words/fold0.heldout.log").read_text()
    assert "Warning: from riskfold.x" in output
    assert all(text in log and text not in output for text in ("a bar", "from torch"))


def test_a_jobs_note_on_moved_files_reaches_the_screen(study):
    shutil.rmtree(study.results / "systems/rare/fold1")
    assert "tables holds 2 of 3 systems" in study.snakemake("partial")


@pytest.mark.parametrize(
    ("flags", "shown", "hidden"),
    [
        (["--verbose"], ["localrule floor:", "Scoring risk", "Results are in"], ["[1/1]"]),
        (["--printshellcmds"], ["riskfold job score words 0 heldout"], []),
        (["--dry-run"], ["rule floor:", "This was a dry-run"], ["Results are in"]),
        (["--summary"], ["output_file\tdate"], ["Results are in"]),
        (["--quiet"], ["Results are in"], ["[1/1]", "rule floor", "Scoring risk"]),
        (["--quiet", "all"], [], ["[1/1]", "Results are in", "Scoring risk"]),
    ],
)
def test_snakemakes_flags_keep_their_meaning(study, flags, shown, hidden):
    output = study.snakemake("--force", ONE_FOLD, *flags)
    assert [text for text in shown + hidden if text in output] == shown


def test_a_users_own_rules_and_hooks_keep_their_output(study):
    with (study.root / "Snakefile").open("a") as file:
        file.write('\nrule mine:\n    shell: "echo my output; exit $STATUS"\n')
        file.write('\nonsuccess:\n    logger.info("my hook")\n')
    output = study.snakemake("mine", environment=preloaded.environment() | {"STATUS": "0"})
    assert "my output\n[1/1] Ran the rule mine\nmy hook\n" in output
    assert output.endswith("Report: results/tiny/report.html\n")
    output = study.snakemake("mine", status=1, environment=preloaded.environment() | {"STATUS": "7"})
    assert "exit status 7" in output and "Error in rule mine" in output


def test_plan_lists_the_jobs_that_snakemake_then_runs(first_run, study):
    _, output, planned = first_run
    total = int(re.search(r"(\d+) job\(s\) to run", output)[1])
    assert f"The next run has {total} of these {total} jobs to do." in planned
    assert re.search(r"predict posts +8 +0 +8 +words, rare, floor", planned) and "needs no GPU" in planned
    assert "All jobs are done." in riskfold_plan(study)

    study.edit("config.yaml", lambda config: config["systems"]["rare"].update(min_users=3))
    rules = [job[0] for job in study.planned() if job[0] != "all"]
    assert study.jobs_left() == Counter("score" if rule == "floor" else rule for rule in rules)
    assert re.search(r"rare, 2 job\(s\) to predict posts: .*min_users changed", riskfold_plan(study))
