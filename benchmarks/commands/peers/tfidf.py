"""The kind `tfidf` as a scikit-learn user would write it. It runs as a script, and imports no riskfold."""

import sys

import joblib
import pandas as pd


def pipeline(min_posts: int):
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline, make_union

    shared = {"sublinear_tf": True, "min_df": min_posts}
    return make_pipeline(
        make_union(
            TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|[^\w\s]", **shared),
            TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), **shared),
        ),
        LogisticRegression(C=10, class_weight="balanced", max_iter=1000),
    )


def cross_validate(labelled: str, folds: str, min_posts: str, out: str) -> None:
    from sklearn.metrics import f1_score
    from sklearn.model_selection import PredefinedSplit, cross_val_predict

    posts = pd.read_csv(labelled, dtype=str, keep_default_na=False, index_col="row_id")
    split = PredefinedSplit(pd.read_parquet(folds).set_index("row_id")["fold"][posts.index])
    answers = cross_val_predict(pipeline(int(min_posts)), posts["post"], posts["label"], cv=split)
    posts.assign(label=answers)[["label"]].to_csv(out)
    print(f1_score(posts["label"], answers, average="weighted"))


def fit(labelled: str, min_posts: str, model: str) -> None:
    posts = pd.read_csv(labelled, dtype=str, keep_default_na=False)
    joblib.dump(pipeline(int(min_posts)).fit(posts["post"], posts["label"]), model)


def predict(model: str, new_posts: str, out: str) -> None:
    fitted, posts = joblib.load(model), pd.read_csv(new_posts, dtype=str, keep_default_na=False)
    probabilities = pd.DataFrame(fitted.predict_proba(posts["post"]), posts["row_id"], fitted.classes_)
    probabilities.assign(label=probabilities.idxmax(axis=1)).to_csv(out)


if __name__ == "__main__":
    {"cross_validate": cross_validate, "fit": fit, "predict": predict}[sys.argv[1]](*sys.argv[2:])
