"""A probability sample of a scored corpus, stratified by how unsure the model is of each post."""

from pathlib import Path

import numpy as np
import pandas as pd

from riskfold.core.checksums import file_checksum
from riskfold.core.errors import Refusal
from riskfold.data.cells.offsets import stored_text
from riskfold.plan.corpus import CorpusPlan
from riskfold.plan.stored_plans import stored_plans
from riskfold.run.final_system import StoredFinalSystem
from riskfold.run.jobs.corpus.posts import shard_batches
from riskfold.run.jobs.corpus.scored import IS_COUNTED, ScoredCorpus
from riskfold.sampling.request import Drawn, Request, distinct_id
from riskfold.store.reserved import same_file
from riskfold.store.samples import CHANCE, IS_SENT, LABELLED_BEFORE, STRATUM, Sample

STRATA, FEWEST_IN_STRATUM = 6, 10
# This share of the sample is spread evenly, so that it stays sound where the model is sure and wrong.
EVEN_SHARE = 0.5


def draw_for_prevalence(final: StoredFinalSystem, request: Request) -> Drawn:
    corpus = _scored_corpus(final, request.file)
    scored, random = ScoredCorpus(corpus, final), np.random.default_rng(request.seed)
    if not scored.targets:
        raise Refusal(
            "The final system answers no choice or checklist, so there is no prevalence to estimate."
        )
    known = corpus.labels.posts if corpus.labels else pd.DataFrame(columns=["row_id", "text"])
    located = scored.locate(known)
    labelled = located[located[IS_COUNTED]]
    places, doubts = _doubts(scored, labelled)
    if not len(places):
        raise Refusal("The corpus has no post left to annotate.")
    drawn = stratified_sample(doubts, min(request.count, len(doubts)), random)
    drawn = drawn.sample(frac=1, random_state=random)
    posts = _fetch(scored, places[drawn.index])
    posts = posts.set_axis(_distinct_ids(posts, known["row_id"]))
    sent = drawn.assign(row_id=posts.index, text=posts["text"].to_numpy(), **{IS_SENT: True})
    before = known.loc[labelled.index, ["row_id", "text"]].assign(
        **{STRATUM: LABELLED_BEFORE, CHANCE: 1.0, IS_SENT: False}
    )
    sample = Sample.new(
        corpus.folder,
        pd.concat([sent, before], ignore_index=True)[["row_id", "text", IS_SENT, STRATUM, CHANCE]],
        purpose="prevalence",
        labelled=len(labelled),
        source=sorted(corpus.files),
        has_suggestions=request.suggestions,
    )
    chances = drawn[CHANCE]
    notes = [
        f"Each of {len(doubts)} posts had a chance of {chances.min():.3g} to {chances.max():.3g}. "
        f"{corpus.folder.sample(sample.name)} records it."
    ]
    tasks = list(final.labelled_tasks)
    suggestions = {task: posts[scored.answer_column(task)] for task in tasks if request.suggestions}
    return Drawn(posts[["post"]], tasks, notes, sample, suggestions)


def _distinct_ids(posts: pd.DataFrame, taken: pd.Series) -> pd.Index:
    """Return an id for each drawn post. Two files of a corpus can have the same ids, even for one text."""
    ids = posts["row_id"]
    ids = ids.mask(ids.duplicated(keep=False) | ids.isin(taken), list(map(distinct_id, ids, posts["text"])))
    return pd.Index(
        [row_id + "+" * turn for row_id, turn in zip(ids, ids.groupby(ids).cumcount(), strict=True)]
    )


def _scored_corpus(final: StoredFinalSystem, file: Path) -> CorpusPlan:
    """Return the corpus as its last run left it, if `file` is its only file or its dataset."""
    folder = final.plan.folder
    runs = (CorpusPlan.last_stored(plan) for plan in stored_plans(folder) if plan.study.corpus)
    if not (corpus := next((run for run in runs if run and run.is_answered), None)):
        raise Refusal(
            "The study has no scored corpus to draw from. Name its files under the key `corpus`, and run "
            "snakemake with the target `corpus`."
        )
    checksums = [known.checksum for known in corpus.files.values()]
    if not (
        same_file(file, folder.corpus_dataset) or (file.is_file() and [file_checksum(file)] == checksums)
    ):
        raise Refusal(
            f"{file} is not the whole corpus that was scored, which has {len(checksums)} file(s). "
            f"To draw from that, give {folder.corpus_dataset} in its place."
        )
    return corpus


def _doubts(scored: ScoredCorpus, labelled: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the place of each post that can be drawn, and the spread that the model expects of its labels.

    Each label's variance is relative to that of its share in the corpus, so that rare labels count as much.
    """
    count, sums = 0, pd.Series(0.0, scored.columns)
    for posts in scored.counted():
        count, sums = count + len(posts), sums + posts[scored.columns].sum()
    variances = (sums / max(count, 1) * (1 - sums / max(count, 1))).clip(lower=1e-9)
    places, doubts = [], []
    for posts in scored.counted():
        scores = posts.loc[~posts.index.isin(labelled["place"]), scored.columns]
        places.append(scores.index.to_numpy())
        doubts.append(
            ((scores * (1 - scores) / variances).mean(axis=1).clip(lower=0) ** 0.5).to_numpy(np.float32)
        )
    return np.concatenate(places), np.concatenate(doubts)


def stratified_sample(doubts: np.ndarray, count: int, random: np.random.Generator) -> pd.DataFrame:
    """Draw equally many posts from each stratum of doubt, and return their stratum and chance by position.

    The strata are cut so that a post's chance is near Neyman's allocation, mixed with an even one.
    """
    strata = int(np.clip(count // FEWEST_IN_STRATUM, 1, STRATA))
    shuffled = random.permutation(len(doubts))
    order = shuffled[np.argsort(doubts[shuffled], kind="stable")]
    need = np.cumsum(EVEN_SHARE + (1 - EVEN_SHARE) * doubts[order] / (doubts.mean() or 1), dtype=float)
    members = np.split(order, np.searchsorted(need, need[-1] * np.arange(1, strata) / strata, side="right"))
    parts = []
    # The smallest first, since one that has too few posts leaves its share to the others.
    for done, (stratum, of_stratum) in enumerate(sorted(enumerate(members), key=lambda pair: len(pair[1]))):
        if size := min(len(of_stratum), count // (strata - done)):
            drawn = random.choice(of_stratum, size, replace=False)
            parts.append(pd.DataFrame({STRATUM: stratum, CHANCE: size / len(of_stratum)}, drawn))
            count -= size
    return pd.concat(parts)


def _fetch(scored: ScoredCorpus, places: np.ndarray) -> pd.DataFrame:
    """Return the posts at these places, in that order, each with its text as `post`."""
    parts = []
    for shard, posts in scored.shards():
        if (is_drawn := posts.index.isin(places)).any():
            texts = pd.concat(batch["text"] for batch in shard_batches(scored.corpus, shard))
            parts.append(posts[is_drawn].assign(post=texts[is_drawn].map(stored_text).to_numpy()))
    return pd.concat(parts).loc[places]
