from studies import StudyFolder

TELL_TIMERS = """
import threading

def start(timer, start=threading.Timer.start):
    start(timer)
    timers = [thread for thread in threading.enumerate() if isinstance(thread, threading.Timer)]
    with open("timers", "a") as file:
        print(sum(not thread.finished.is_set() for thread in timers), file=file)

threading.Timer.start = start
"""


def test_finished_jobs_do_not_make_the_scheduler_wake_more_often(tmp_path):
    systems = {"floor": {"kind": "majority", "mix": "risk"}}
    study = StudyFolder.small(tmp_path, "no model", backbones={}, grid=[], systems=systems, final={})
    study.snakemake("results/tiny/metrics.parquet", environment=study.preloaded_with(TELL_TIMERS))
    assert max(map(int, (tmp_path / "timers").read_text().split())) == 1
