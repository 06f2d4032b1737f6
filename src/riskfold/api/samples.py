"""`riskfold sample` draws posts for annotators, and writes over nothing that it must not."""

from pathlib import Path

from riskfold.api.guard import check_output, replacing_output
from riskfold.core.errors import Refusal
from riskfold.plan.plan import Plan
from riskfold.plan.stored_plans import stored_plans
from riskfold.predict.bundle import is_bundle
from riskfold.report.wording import listing
from riskfold.run.final_system import StoredFinalSystem
from riskfold.sampling.files import FORMATS, Assignment, sample_files
from riskfold.sampling.prevalence import draw_for_prevalence
from riskfold.sampling.request import Drawn, Request, Use
from riskfold.sampling.review import draw_for_review
from riskfold.sampling.training import draw_for_training
from riskfold.store.folder import ResultsFolder

# By use: the config key that takes the annotated file, and how the study is then run.
NEXT_STEPS: dict[Use, tuple[str, str]] = {
    "training": ("labelled", "the workflow"),
    "prevalence": ("corpus.labelled", "the target `corpus`"),
    "review": ("corrections", "the workflow"),
}


def write_sample(request: Request, out: Path, *, overwrite: bool = False) -> list[str]:
    """Draw the posts, record how, and write the annotators' files. Return what the user must know."""
    check_output(out, request.file, request.results, overwrite=overwrite, suffixes=FORMATS)
    plan, drawn = _draw(request)
    texts = sample_files(Assignment(drawn, plan.codebook, plan.study.data.columns), out.suffix.lower())
    posts, *set_up = texts.items()
    files = {out: posts[1]} | {out.with_suffix(suffix): text for suffix, text in set_up}
    for path in files:
        check_output(path, request.file, request.results, overwrite=overwrite, suffixes=[path.suffix.lower()])
    # First, since posts with no record cannot be used.
    if drawn.record:
        drawn.record.store(plan.folder)
    for path, text in files.items():
        with replacing_output(path, overwrite=overwrite) as scratch:
            scratch.write_bytes(text.encode())
    key, run = NEXT_STEPS[request.use]
    return [
        *drawn.notes,
        f"Wrote {len(drawn.posts)} post(s) to {out}. It quotes them, so keep it private.",
        f"The annotators' set-up is in {listing(map(str, list(files)[1:]))}.",
        f"Once they are done, list their file under `{key}` and run {run}.",
    ]


def _draw(request: Request) -> tuple[Plan, Drawn]:
    if is_bundle(request.results):
        raise Refusal(
            f"{request.results} is a bundle, which knows no labelled post. Give the results folder."
        )
    if request.use == "review":
        if not (plan := next(stored_plans(ResultsFolder(request.results)), None)):
            raise Refusal(
                f"{request.results} holds no study. Give a results folder, after running snakemake."
            )
        return plan, draw_for_review(plan, request)
    final = StoredFinalSystem.load(request.results, request.moved_models)
    if final.plan.codebook.has_user_task(final.lineup.tasks):
        raise Refusal("The study has a task of users, whose labels a sample of single posts cannot give.")
    draw = draw_for_training if request.use == "training" else draw_for_prevalence
    return final.plan, draw(final, request)
