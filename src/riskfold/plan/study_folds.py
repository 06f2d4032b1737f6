"""A study's folds. Once drawn, they grow and shrink with its posts, until the key `folds` changes."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from riskfold.core import storage
from riskfold.core.codebook import ChoiceTask, Codebook
from riskfold.core.errors import Refusal
from riskfold.core.storage import digest
from riskfold.data.corpus.matching import NO_MATCH, identities, match_posts
from riskfold.data.corpus.rows import Rows
from riskfold.data.splits.folds import is_very_uneven, make_folds, read_folds
from riskfold.data.splits.growing import extend_folds
from riskfold.data.splits.unscored import is_chosen
from riskfold.plan.frozen import FrozenTables, content_digest, held_out_digest, users_digest
from riskfold.plan.plan import Plan
from riskfold.plan.stored_plans import stored_plans
from riskfold.store.folder import ResultsFolder
from riskfold.store.folds import fold_job, require_same_draw, stored_folds
from riskfold.study.config import Study


def stratifying_task(study: Study, codebook: Codebook) -> str | None:
    if study.folds.table or study.validation:
        return None
    choices = (name for name, task in codebook.tasks.items() if isinstance(task, ChoiceTask))
    return study.folds.stratify or next(choices, None)


def study_folds(
    rows: Rows, study: Study, codebook: Codebook, frozen: FrozenTables
) -> tuple[pd.Series, str | None]:
    """Return each post's fold, and a sentence on how they differ from those of the last run, if they do."""
    settings, folder = study.folds, frozen.folder
    if settings.table:
        id_column = study.data.columns.get("row_id", codebook.columns.row_id)
        folds = read_folds(Path(settings.table).expanduser(), rows.frame, settings, codebook, id_column)
        made_from, news = content_digest(folds.to_frame()), "The folds are now those of folds.table."
    else:
        folds, made_from, news = _drawn_folds(rows, study, stratifying_task(study, codebook), frozen)
    for path in (folder.drawn_folds(made_from), folder.fold_table):
        frozen.tables.append((path, folds.rename("fold").to_frame(), made_from))
    is_first = not storage.read_record(folder.fold_table)
    return folds, None if is_first or folder.drawn_folds(made_from).exists() else news


@dataclass(frozen=True)
class _History:
    """Each post that has had a fold under the study's present settings, also if it has left since."""

    # The posts' `identities`, and their `fold`.
    posts: pd.DataFrame
    # If not, it was made up from the folder's last run.
    is_stored: bool

    def recognise(self, ours: pd.DataFrame, has_ids: bool) -> tuple[pd.Series, pd.DataFrame]:
        """Return the earlier folds of the posts with these `identities`, and the rows of all others."""
        places = match_posts(self.posts, ours)
        # An id alone says little if no text is the same: that is another file.
        if has_ids and ((places != NO_MATCH).any() or self.posts["text"].isna().all()):
            places = match_posts(self.posts, ours, by_id=True)
        known = self.posts.iloc[places[places != NO_MATCH]]
        return known["fold"].set_axis(ours.index[places != NO_MATCH]), self.posts.drop(index=known.index)


def _drawn_folds(
    rows: Rows, study: Study, stratify: str | None, frozen: FrozenTables
) -> tuple[pd.Series, str, str]:
    """Return the folds, the digest under which they are stored, and what a user is told if they are new."""
    posts, settings, folder = rows.frame, study.folds, frozen.folder
    keys = {"count": settings.count, "seed": settings.seed, "stratify": stratify}
    # Labels and texts are left out on purpose: correcting one must not reshuffle the folds.
    made_from = digest({"users": users_digest(posts["user"])} | keys)
    # A trial on a sample has folds of its own, so that it does not decide the study's.
    path = folder.fold_history(digest(keys | {"sample": study.data.sample}))
    history, ours = _read_history(path, folder, study), identities(posts["post"])
    earlier, gone = history.recognise(ours, rows.has_ids)

    stored = stored_folds(folder, made_from, posts["user"].sort_index())
    if stored is None:
        folds, news = _new_folds(posts, earlier, history, study, stratify)
        held_out = [held_out_digest(folds.reindex(posts.index), fold) for fold in range(settings.count)]
        require_same_draw(folder, made_from, held_out)
    elif history.is_stored and not rows.has_ids and _moved(earlier, stored):
        # The rows' numbers have come to stand for other posts.
        folds, news = _new_folds(posts, earlier, history, study, stratify)
        made_from = digest([made_from, content_digest(folds.to_frame())])
    else:
        folds, news = stored, ""
    known = pd.concat([ours.assign(fold=folds.reindex(posts.index).to_numpy()), gone]).set_index("row_id")
    frozen.tables.append((path, known, content_digest(known)))
    return folds, made_from, news


def _moved(earlier: pd.Series, folds: pd.Series) -> int:
    return int((folds[earlier.index] != earlier).sum())


def _new_folds(
    posts: pd.DataFrame, earlier: pd.Series, history: _History, study: Study, stratify: str | None
) -> tuple[pd.Series, str]:
    settings = study.folds
    cause = "the posts are all new" if len(history.posts) else "`folds` or `data.sample` has changed"
    # scikit-learn's draw would not spread the scored posts over the folds.
    if len(earlier) or is_chosen(posts).any():
        folds = extend_folds(posts, earlier, settings, stratify)
        if folds.nunique() == settings.count and not is_very_uneven(folds):
            return folds, _describe_changes(earlier, folds) if len(earlier) else _drawn_anew(cause)
        if history.is_stored and len(earlier):
            sizes = folds.value_counts().reindex(range(settings.count), fill_value=0)
            raise Refusal(
                f"folds: posts keep their folds, which would now have {', '.join(map(str, sizes))} posts. "
                "Check the user column. To draw new folds, change folds.seed."
            )
        cause = "the earlier folds were very uneven" if len(earlier) else cause
    source = study.labelled[0].file if len(study.labelled) == 1 else "the data"
    return make_folds(posts, settings, stratify, source), _drawn_anew(cause)


def _drawn_anew(cause: str) -> str:
    return f"The folds are drawn anew, because {cause}."


def _describe_changes(earlier: pd.Series, folds: pd.Series) -> str:
    moved, added = _moved(earlier, folds), len(folds) - len(earlier)
    parts = [f"{len(earlier) - moved} labelled post(s) keep their folds"]
    parts += [f"{added} new one(s) join them"] if added else []
    parts += [f"{moved} move to the fold of their user's other posts"] if moved else []
    return f"{', and '.join(parts)}."


def _read_history(path: Path, folder: ResultsFolder, study: Study) -> _History:
    if record := storage.read_record(path):
        return _History(storage.read_table(path, record["digest"]), is_stored=True)
    posts = pd.DataFrame({"row_id": [], "text": [], "fold": []}, dtype=object).astype({"fold": int})
    # Earlier releases kept no history.
    last = storage.read_record(folder.fold_table)
    if last and (plan := next((plan for plan in stored_plans(folder) if _drew(plan, study)), None)):
        posts = storage.read_table(folder.fold_table, last["digest"]).assign(text=None)
        with suppress(Refusal):
            posts["text"] = posts["row_id"].map(identities(plan.stored_posts("heldout")["post"])["text"])
    return _History(posts, is_stored=False)


def _drew(plan: Plan, study: Study) -> bool:
    """Return whether this stored plan drew the folder's present folds, with the study's settings."""
    return (
        not plan.study.validation
        and plan.study.folds.model_dump() == study.folds.model_dump()
        and plan.study.data.sample == study.data.sample
        and any(fold_job(plan.folder, fold, plan.data.folds[fold].rows).is_done() for fold in plan.folds)
    )
