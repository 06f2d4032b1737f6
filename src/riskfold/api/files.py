"""`riskfold predict` answers a file of posts, and writes over nothing that it must not."""

from functools import partial
from pathlib import Path

from riskfold.api.guard import check_output, hold_output, replacing_output
from riskfold.api.loading import load_final_system
from riskfold.predict.new_posts import Options, answer_file
from riskfold.predict.output import WRITERS


def predict_file(results: Path, path: Path, out: Path, options: Options) -> list[str]:
    """Answer the posts with a results folder or a bundle, and return what the user must know."""
    check_output(out, path, results, overwrite=options.overwrite, suffixes=WRITERS)
    # At once, or a quicker run could begin and end while this one loads.
    with hold_output(out):
        final = load_final_system(results, options.moved_models)
        return answer_file(final, path, out, options, partial(replacing_output, overwrite=options.overwrite))
