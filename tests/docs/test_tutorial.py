"""docs/tutorial.md, followed with invented posts in the corpus's columns."""

import random
import re
import subprocess

import pandas as pd
import pytest
import yaml
from manual import BLOCK, Reader, page_text
from sklearn.metrics import f1_score
from studies import REPOSITORY

pytestmark = pytest.mark.xdist_group("tutorial")
PAGE = page_text("tutorial.md")
WORDS = ["pebble", "meadow", "harbour", "kite", "lamp", "door", "bread"]


def invented_corpus(count=70):
    rng = random.Random(0)
    rows = []
    for number in range(count):
        level = number % len(WORDS)
        text = f"so {WORDS[level]} and {rng.choice(WORDS)} today {number}"
        answer = rng.choice([level, level, rng.randrange(len(WORDS))]) if number else None
        rows.append({"author": f"writer{number}", "content": text, "severity": level, "gpt_label": answer})
    return pd.DataFrame(rows)


def gpts_score(posts):
    answered = posts.assign(gpt_label=pd.to_numeric(posts["gpt_label"], errors="coerce"))
    answered = answered.dropna(subset="gpt_label")
    return f"{f1_score(answered['severity'], answered['gpt_label'], average='weighted'):.2f}"


def first_block(start):
    return next(block for _, block in BLOCK.findall(PAGE) if re.match(start, block))


@pytest.fixture(scope="module")
def reader(tmp_path_factory, tiny_model, program):
    program("pdflatex")
    checkout = tmp_path_factory.mktemp("tutorial") / "riskfold"
    checkout.mkdir()
    reader = Reader(checkout, tiny_model())
    download, *blocks = BLOCK.findall(PAGE)
    reader.follow(*download)
    invented_corpus().to_csv(reader.folder / "posts.csv", index=False)
    for block in blocks:
        reader.follow(*block)
    return reader


def test_the_tutorial_writes_the_files_that_it_names(reader):
    assert reader.lacks(PAGE) == []


def test_the_paper_has_the_scores_and_the_trained_model(reader, program):
    command = [program("pdftotext"), "-layout", reader.folder / "paper.pdf", "-"]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "On 70 posts" in text
    assert "??" not in text
    assert re.search(rf"gpt\S*\s+{gpts_score(invented_corpus())}", text)
    assert re.search(r"adapter\S*\s+\d\.\d\d", text)


def test_adding_the_model_fits_no_baseline_again(reader):
    trained = re.findall(
        r"\] (?:Trained|Predicted .* with) (\w+), fold", reader.printed["snakemake --cores 2"]
    )
    assert set(trained) == {"adapter"}


def test_the_download_is_that_of_the_shipped_study():
    study = yaml.safe_load((REPOSITORY / "workflow/studies/cssrs.yaml").read_text())
    assert f" {study['data']['download']['url']} " in PAGE


def test_the_page_shows_what_the_real_file_gives(real_data, tmp_path):
    (tmp_path / "posts.csv").symlink_to(real_data / "patil/human_n_llm_labeled_rSuicidewatch_posts.csv")
    reader = Reader(tmp_path, model=None)
    reader.save(first_block("# codebook.yaml"))
    reader.follow("sh", first_block("riskfold check"))
    (printed,) = reader.printed.values()
    assert first_block(r"\d+ posts from") in printed
    assert f"| gpt | **{gpts_score(pd.read_csv(tmp_path / 'posts.csv'))}**" in PAGE
