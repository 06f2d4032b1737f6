"""A probe on a sentence encoder, as a user of transformers and scikit-learn would write it."""

import sys

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import f1_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from transformers import AutoModel, AutoTokenizer

BATCH = 32


@torch.inference_mode()
def embed(texts: list[str], name: str, revision: str) -> np.ndarray:
    tokenizer = AutoTokenizer.from_pretrained(name, revision=revision)
    model = AutoModel.from_pretrained(name, revision=revision)
    order, means = np.argsort([len(text) for text in texts]), []
    for start in range(0, len(texts), BATCH):
        batch = [texts[index] for index in order[start : start + BATCH]]
        inputs = tokenizer(batch, padding=True, truncation=True, return_tensors="pt")
        mask = inputs["attention_mask"][..., None]
        means.append((model(**inputs).last_hidden_state * mask).sum(dim=1) / mask.sum(dim=1))
    return torch.cat(means).numpy()[order.argsort()]


if __name__ == "__main__":
    labelled, folds, name, revision = sys.argv[1:]
    posts = pd.read_csv(labelled, dtype=str, keep_default_na=False, index_col="row_id")
    split = PredefinedSplit(pd.read_parquet(folds).set_index("row_id")["fold"][posts.index])
    # Like a probe, it chooses its penalty within the training folds.
    regression = LogisticRegressionCV(
        Cs=[0.01, 0.1, 1, 10], cv=3, l1_ratios=[0], scoring="neg_log_loss", use_legacy_attributes=False
    )
    answers = cross_val_predict(
        regression, embed(list(posts["post"]), name, revision), posts["label"], cv=split
    )
    print(f1_score(posts["label"], answers, average="weighted"))
