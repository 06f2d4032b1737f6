"""The failures among a corpus's cluster jobs, for `riskfold status`."""

from collections.abc import Iterator

from riskfold.plan.corpus import CorpusPlan
from riskfold.plan.plan import Plan
from riskfold.plan.status import FoldStatus, is_running, last_failure


def failed_corpus_jobs(plan: Plan) -> Iterator[FoldStatus]:
    """Yield the failed jobs of the last run's files. There are too many shards to list the others."""
    if not plan.study.corpus or not (corpus := CorpusPlan.last_stored(plan)):
        return
    jobs = {f"read {file.path}": corpus.read_job(file) for file in corpus.files.values()}
    # The final system may have changed since.
    if corpus.tasks_of.keys() <= plan.lineup.systems.keys():
        jobs |= {
            f"score shard {shard.number} of {shard.file.path} with {name}": corpus.score_job(name, shard)
            for name in corpus.tasks_of
            for shard in corpus.shards.values()
        }
    for step, job in jobs.items():
        if (cause := last_failure(plan.folder, job)) and not is_running(plan.folder, job):
            log = plan.folder.log(job.name)
            yield FoldStatus("corpus", None, "failed", step, cause, str(log) if log.exists() else None)
