"""The page of errors in a real browser: what it lists, against the study's files and its scores."""

import ast
import csv
import re
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import pandas as pd
import pytest
from in_process import AWKWARD, MARKUP, run, write_study
from planted import FACTORS, LEVELS
from playwright.sync_api import expect
from word_reference import fitted_reference, strongest

from riskfold.analysis.heldout import HeldOut
from riskfold.data.corpus.rows import further_role
from riskfold.report.render.inspection import errors_page
from riskfold.run.jobs import heldout_words
from riskfold.run.jobs.report import run_errors
from riskfold.run.jobs.tables import read_heldout
from riskfold.systems.words.task_model import Classifier

pytestmark = pytest.mark.xdist_group("published")


@pytest.fixture
def open_page(visit):
    """Opens a page, and fails the test if it then throws, breaks its policy or asks for anything."""
    pages, faults = [], []

    def opened(path):
        pages.append(page := visit(path))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda request: request.url.startswith("file:") or faults.append(request.url))
        return page

    yield opened
    for page in pages:
        page.close()
    assert faults == []


@pytest.fixture
def page(published, open_page):
    return open_page(published.folder.errors_page)


@pytest.fixture(scope="module")
def files(published):
    """The study's own CSV files: the gold answers, and those of the imported systems."""
    root = published.folder.root.parent
    names = {"gold": "labelled", "first": "first_labelled", "second": "second_labelled"}
    read = {key: pd.read_csv(root / f"{name}.csv", index_col="row_id") for key, name in names.items()}
    return {
        key: frame.assign(
            level=frame["risk"].map(list(LEVELS).index), factors=frame["factors"].map(ast.literal_eval)
        )
        for key, frame in read.items()
    }


@pytest.fixture(scope="module", params=["paper_study", "demo_study"])
def full_study(request):
    run_errors(plan := request.getfixturevalue(request.param))
    return plan


def choose(page, **options):
    for key, value in options.items():
        page.locator(f"select[name='{key}']").select_option(value)


def search(page, text):
    page.get_by_label("Search").fill(text)
    page.keyboard.press("Enter")


def count(page):
    return int(page.locator("#count").inner_text().split()[0].replace(",", ""))


def drawn(page):
    return page.locator("article h3").all_text_contents()


def listed(page):
    """The ids on all pages."""
    ids = page.evaluate("""() => {
      const drawn = () => [...document.querySelectorAll("article h3")].map(id => id.textContent);
      const ids = drawn(), next = document.getElementById("next");
      while (!next.disabled) {
        next.click();
        ids.push(...drawn());
      }
      return ids;
    }""")
    assert len(ids) == count(page)
    return ids


def seen(page):
    """What the controls say, and what is shown."""
    controls = page.locator("select, input, textarea").evaluate_all(
        "all => all.map(control => control.value)"
    )
    return controls, page.locator("main").inner_text()


def where(mask):
    assert mask.any()
    return list(mask.index[mask])


def has(frame, label):
    return frame["factors"].map(lambda labels: label in labels)


def saved(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="Save ids").click()
    with download.value.path().open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["row_id"]
    return [row_id for (row_id,) in rows]


def printed(page, program, folder):
    page.pdf(path=folder / "page.pdf")
    text = subprocess.check_output([program("pdftotext"), folder / "page.pdf", "-"], text=True)
    return " ".join(text.split())


def page_of(plan, path, change=lambda posts: posts, copies=1, renamed=lambda row_id, copy: row_id):
    """Writes the page of a study with other posts: changed, or repeated under new ids."""
    heldout = read_heldout(plan)

    def repeated(frame):
        return pd.concat(
            frame.assign(row_id=[renamed(row_id, copy) for row_id in frame["row_id"]])
            for copy in range(copies)
        )

    posts = change(repeated(heldout.posts.reset_index()).set_index("row_id"))
    tables = {key: repeated(table).reset_index(drop=True) for key, table in heldout.tables.items()}
    path.write_text(errors_page(HeldOut(tables, posts, plan.study, plan.codebook), {}), encoding="utf-8")
    return path


def test_the_filters_list_the_posts_that_the_files_say(page, files):
    gold, said = files["gold"][:110], files["second"]
    choose(page, system="second", error="risk:too low")
    assert listed(page) == where(said["level"] < gold["level"])
    choose(page, error="risk:no answer")
    assert listed(page) == list(files["gold"].index[110:])
    choose(page, error="", gold="risk:High", predicted="risk:Low")
    assert listed(page) == where((gold["risk"] == "High") & (said["risk"] == "Low"))
    choose(page, gold="evidence:(none)", predicted=f"factors:{AWKWARD}")
    assert listed(page) == where((gold["evidence"] == "none") & has(said, AWKWARD))
    page.get_by_role("button", name="Clear filters").click()
    assert listed(page) == list(files["gold"].index)
    assert page.get_by_label("System", exact=True).input_value() == "second"


def test_a_checklist_s_label_narrows_the_errors_to_itself_and_they_are_marked(page, files):
    gold, said = files["gold"], files["first"]
    choose(page, system="first", label="factors:food")
    assert listed(page) == where(has(gold, "food") | has(said, "food"))
    choose(page, error="any error")
    assert listed(page) == where(has(gold, "food") != has(said, "food"))
    choose(page, error="factors:extra label")
    assert listed(page) == where(~has(gold, "food") & has(said, "food"))
    choose(page, error="factors:missed label")
    assert listed(page) == where(has(gold, "food") & ~has(said, "food"))
    choose(page, label="", error="factors:any error")
    marks = page.locator("article").evaluate_all(
        "all => all.map(post => [...post.querySelectorAll('.missed, .extra')].map(item => item.textContent))"
    )
    for row_id, marked in zip(drawn(page), marks, strict=True):
        wanted, given = set(gold["factors"][row_id]), set(said["factors"][row_id])
        assert set(marked) == {f"missed {label}" for label in wanted - given} | {
            f"extra {label}" for label in given - wanted
        }


def test_two_systems_stand_side_by_side(page, files):
    gold, first, second = (files[name]["risk"][:110] for name in ("gold", "first", "second"))
    choose(page, system="first", pair="risk:answers differ")
    assert "Choose a second system" in page.locator("#warnings").inner_text()
    choose(page, versus="second")
    assert listed(page) == where(first != second)
    choose(page, pair="risk:both are wrong")
    assert listed(page) == where((first != gold) & (second != gold))
    choose(page, pair="risk:only the first is right")
    assert listed(page) == where((first == gold) & (second != gold))
    choose(page, pair="risk:only the second is right")
    assert listed(page) == where((first != gold) & (second == gold))
    post, row_id = page.locator("article").first, drawn(page)[0]
    assert post.locator("thead th").all_inner_texts() == [
        "Task",
        "Gold label",
        "Predicted by first",
        "Predicted by second",
    ]
    levels = post.locator("tbody tr").first.locator("li").all_inner_texts()
    assert levels == [gold[row_id], first[row_id], second[row_id]]
    assert post.locator(".post").count() == 2


def test_posts_sort_by_the_probability_of_the_answer_given(page, published, files):
    def stated(task):
        table = pd.read_parquet(published.folder.pooled("tf_idf", "heldout", task))
        return table.pivot(index="row_id", columns="label", values="probability")

    choose(page, system="tf_idf", order="risk:most confident first")
    sure = stated("risk").max(axis=1)
    assert page.locator(".confidence").first.inner_text() == f"{sure.max():.3f}"
    assert list(sure[listed(page)]) == pytest.approx(sorted(sure, reverse=True), abs=1e-6)

    choose(page, predicted="factors:food", label="factors:food", order="factors:least confident first")
    food = stated("factors")["food"][listed(page)]
    assert len(food) > 20
    assert list(food) == pytest.approx(sorted(food), abs=1e-6)

    given = read_heldout(published).answers("tf_idf", "factors")
    least = {
        row_id: min(p if label in given[row_id] else 1 - p for label, p in row.items())
        for row_id, row in stated("factors").iterrows()
    }
    choose(page, predicted="", label="")
    assert [least[row_id] for row_id in listed(page)] == pytest.approx(sorted(least.values()), abs=1e-6)
    choose(page, system="first")
    assert "first gives no probabilities for factors" in page.locator("#warnings").inner_text()


def test_the_labels_to_look_at_again_are_those_of_the_list(page, published):
    doubts = pd.read_csv(published.folder.doubtful_labels)
    choose(page, doubt="risk")
    of_risk = doubts[doubts["task"] == "risk"]
    top = next(of_risk.itertuples())
    said = f"is {top.labelled}, but {top.agreeing} of {top.systems} systems predicted {top.suggested}."
    assert said in page.locator(".doubt").first.inner_text()
    assert listed(page) == list(of_risk["row_id"])
    choose(page, doubt="factors", label="factors:food")
    assert listed(page) == where(doubts.set_index("row_id")["label"] == "food")


def test_the_search_covers_all_posts_and_stays_out_of_the_address(page, files):
    posts = files["gold"]["post"]
    search(page, "P00119, P00003")
    assert listed(page) == ["P00003", "P00119"]
    search(page, "(.*")
    assert listed(page) == []
    search(page, '"kite red"')
    assert listed(page) == []
    search(page, 'HARBOUR "red  kite"')
    found = posts.str.contains("harbour") & posts.str.contains("red kite")
    assert listed(page) == where(found)
    assert set(page.locator("mark.found").all_inner_texts()) == {"harbour", "red kite"}
    choose(page, gold="risk:Low")
    assert f"The filters hide {found.sum()} of" in page.locator("#warnings").inner_text()

    assert page.url.endswith("#gold=risk:Low&search=private")
    elsewhere = page.context.browser.new_page()
    elsewhere.goto(page.url)
    assert "This view included a search" in elsewhere.locator("#warnings").inner_text()
    assert listed(elsewhere) == where(files["gold"]["risk"] == "Low")
    elsewhere.close()


def test_back_undoes_a_typed_search_in_one_step(page):
    for typed in ("mea", "dow"):
        page.get_by_label("Search").press_sequentially(typed)
        expect(page.locator("#chosen")).to_contain_text(re.compile(f"Search: .*{typed}"))
    assert count(page) < 120
    page.go_back()
    assert (count(page), page.get_by_label("Search").input_value()) == (120, "")


def type_search(page, text):
    """Types over the search, and waits for the list without pressing Enter."""
    page.get_by_label("Search").select_text()
    page.keyboard.insert_text(text)
    expect(page.locator("#chosen")).to_have_text(f"System: final · Search: {text}")


def delete_and_type_search(page, text):
    page.get_by_label("Search").fill("")
    expect(page.locator("#chosen")).to_have_text("System: final")
    type_search(page, text)


@pytest.mark.parametrize("enter", [search, type_search, delete_and_type_search])
def test_back_returns_to_a_search_that_another_followed(page, files, enter):
    for word in LEVELS.values():
        enter(page, word)
    for word in ("meadow", "pebble"):
        page.go_back()
        assert page.get_by_label("Search").input_value() == word
        assert count(page) == files["gold"]["post"].str.contains(word).sum()
    page.go_back()
    assert count(page) == 120


def test_back_keeps_a_finished_search_that_was_then_extended_and_skips_no_step(page):
    for text in ("red", "red kite", "red kite"):
        search(page, text)
    page.go_back()
    assert page.get_by_label("Search").input_value() == "red"


@pytest.mark.parametrize(
    "change",
    [
        lambda page: choose(page, system="first"),
        lambda page: choose(page, order="risk:least confident first"),
        lambda page: type_search(page, "so"),
        lambda page: page.get_by_role("button", name="Clear filters").click(),
    ],
    ids=["system", "order", "search", "clear"],
)
def test_a_changed_list_is_shown_from_its_start(page, change):
    page.set_viewport_size({"width": 1280, "height": 900})
    search(page, "s")
    page.locator("article").nth(20).scroll_into_view_if_needed()
    expect(page.locator("#count")).not_to_be_in_viewport()
    change(page)
    expect(page.locator("#count")).to_be_in_viewport()
    expect(page.locator("article").first).to_be_in_viewport()


def test_a_gold_or_predicted_label_of_a_checklist_narrows_the_errors_to_itself(page, files):
    gold, said = files["gold"], files["first"]
    missed, extra = has(gold, "weather") & ~has(said, "weather"), ~has(gold, "food") & has(said, "food")
    choose(page, system="first", gold="factors:food", error="factors:missed label")
    misses_any = (gold["factors"].map(set) - said["factors"].map(set)).map(bool)
    assert listed(page) == (ids := where(has(gold, "food") & ~has(said, "food")))
    assert len(ids) < (has(gold, "food") & misses_any).sum()
    assert "Only errors on factors: food count" in page.locator("#chosen").inner_text()
    tally = page.locator("#tally tbody tr").last
    assert tally.locator("th, .number").all_inner_texts() == ["factors: food", *[str(len(ids))] * 2, "0"]
    for error in ("factors:any error", "any error"):
        choose(page, error=error)
        assert listed(page) == ids
    choose(page, error="factors:no error")
    assert listed(page) == where(has(gold, "food") & has(said, "food"))
    choose(page, gold="", predicted="factors:food", error="factors:any error")
    assert listed(page) == where(extra)
    choose(page, gold="factors:weather", error="factors:missed label")
    assert listed(page) == where(missed & has(said, "food"))
    choose(page, predicted="", error="", versus="second", pair="factors:answers differ")
    differ = has(said, "weather")[:110] != has(files["second"], "weather")
    assert listed(page) == where(has(gold, "weather")[:110] & differ)


def test_any_error_is_of_the_task_that_the_gold_label_names(page, files):
    gold, said = files["gold"]["risk"], files["first"]["risk"]
    choose(page, system="first", gold="risk:High", error="any error")
    assert listed(page) == where((gold == "High") & (said != "High"))


@pytest.mark.parametrize(
    "text",
    [
        "P00003, P99999, P00119",
        "P00003 P99999 P00119",
        "P00119;P00003;P99999",
        "P00003\r\nP99999\r\n\r\nP00119\r\n",
        "\ufeffrow_id\nP00003\nP99999\nP00119\nP00003\n",
        "P00003\tP99999\tP00119",
    ],
)
def test_an_unknown_id_is_named_and_the_known_ones_are_listed(page, text):
    search(page, text)
    assert listed(page) == ["P00003", "P00119"]
    assert page.locator("#warnings").inner_text() == "1 id is not on this page: “P99999”."


def test_mostly_unknown_ids_are_counted_and_the_first_ones_named(page):
    unknown = [f"X{number}" for number in range(30)]
    for separator in ("\n", " ", ", "):
        search(page, separator.join(["P00007", *unknown]))
        assert listed(page) == ["P00007"]
    search(page, "\n".join(["P00007", *unknown]))
    warning = page.locator("#warnings").inner_text()
    assert warning.startswith("30 ids are not on this page: “X0”, “X1”") and warning.endswith("and 10 more.")


def paste(page, text):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.evaluate("text => navigator.clipboard.writeText(text)", text)
    page.get_by_label("Search").select_text()
    page.keyboard.press("ControlOrMeta+v")
    page.keyboard.press("Enter")


def test_saved_ids_and_a_spreadsheet_s_column_can_be_pasted_back(published, open_page, files, tmp_path):
    odd = ['=HYPERLINK("x","y")', "a,b;ü <b>", "post 7", "7", "17", 'say "hi"', "post"]
    names = dict(zip(files["gold"].index, odd, strict=False))
    page = open_page(page_of(published, tmp_path / "odd.html", renamed=lambda old, _: names.get(old, old)))
    with page.expect_download() as download:
        page.get_by_role("button", name="Save ids").click()
    lines = download.value.path().read_text(encoding="utf-8").splitlines(keepends=True)
    paste(page, "".join(lines))
    assert (count(page), page.locator("#chosen").inner_text()) == (120, "System: final · Search: 120 ids")
    paste(page, "".join(lines[:8]))
    assert (listed(page), page.locator("#warnings").inner_text()) == (odd, "")
    paste(page, "".join([lines[0], lines[4]]))
    assert listed(page) == ["7"]
    paste(page, "a,b;ü <b>\r\npost 7\r\n")
    assert listed(page) == ["a,b;ü <b>", "post 7"]
    paste(page, "7\r\n1\r\n")
    assert (listed(page), page.locator("#warnings").inner_text()) == (["7"], "1 id is not on this page: “1”.")


def test_a_word_search_with_a_number_that_is_an_id_stays_a_word_search(published, open_page, tmp_path):
    def change(posts):
        posts.loc["P00001", "post"] = "for 7 days"
        return posts

    page = open_page(
        page_of(published, tmp_path / "7.html", change, 1, lambda old, _: old.replace("P00000", "7"))
    )
    search(page, "7 days")
    assert (listed(page), page.locator("#warnings").inner_text()) == (["P00001"], "")


def test_saving_or_printing_straight_after_typing_takes_the_new_list(page, files):
    def type_and(action, word):
        # In one turn of the page's script, so that the pause after typing cannot end in between.
        page.evaluate(
            f"""word => {{
              document.getElementById("search").value = word;
              document.getElementById("search").dispatchEvent(new Event("input"));
              {action};
            }}""",
            word,
        )

    # The second time, the list before is empty.
    for before, word in (("", "meadow"), ("nothing-has-this", "pebble")):
        search(page, before)
        with page.expect_download() as download:
            type_and('document.getElementById("save").click()', word)
        expected = where(files["gold"]["post"].str.contains(word))
        assert list(pd.read_csv(download.value.path())["row_id"]) == expected
    type_and('dispatchEvent(new Event("beforeprint")); window.printed = current.posts.length', "harbour")
    assert page.evaluate("printed") == files["gold"]["post"].str.contains("harbour").sum()


def test_an_empty_list_says_why(page, files):
    reason, gold = page.locator("#empty"), files["gold"]
    expect(reason).to_be_hidden()
    search(page, "zebra")
    expect(reason).to_have_text("No post has this id or contains all these words.")
    search(page, "X1\nX2")
    expect(reason).to_have_text("No post has any of these ids.")
    search(page, "pebble")
    choose(page, gold="risk:High")
    expect(reason).to_have_text("No post that the search found matches “Gold label: risk: High”.")
    search(page, "")
    choose(page, system="first", error="risk:too high")
    high = (gold["risk"] == "High").sum()
    too_high = (files["first"]["level"] > gold["level"]).sum()
    expect(reason).to_have_text(
        "No post matches all the filters together. "
        f"Without “Type of error: risk: predicted too high”, the list has {high} posts. "
        f"Without “Gold label: risk: High”, the list has {too_high} posts."
    )


def test_every_filter_on_a_task_that_the_system_does_not_predict_says_so(tmp_path, open_page):
    config = write_study(tmp_path, ensembles={}, comparisons=[], final={"risk": "tf_idf"})
    page = open_page(run(tmp_path, config).folder.errors_page)
    for view in (
        {"label": "factors:food", "error": "any error"},
        {"label": "factors:food", "error": "no error"},
        {"gold": "factors:food", "error": "no answer"},
        {"error": "factors:missed label"},
        {"predicted": "factors:(none)"},
        {"versus": "first", "pair": "factors:both are wrong"},
    ):
        choose(page, **view)
        assert count(page) == 0
        expect(page.locator("#warnings")).to_contain_text("final does not predict factors.")
        expect(page.locator("#empty")).to_contain_text("No post matches")
        page.get_by_role("button", name="Clear filters").click()


def test_a_post_without_a_prediction_is_marked_and_is_neither_right_nor_wrong(page, files):
    choose(page, system="second", error="no answer")
    assert listed(page) == list(files["gold"].index.difference(files["second"].index))
    assert page.locator("article").first.locator(".error").all_inner_texts() == ["no prediction"] * 3
    choose(page, predicted="risk:(no answer)", error="any error")
    assert count(page) == 0


def test_a_test_set_s_posts_are_left_out_and_the_page_says_so(page, published):
    tested = pd.read_csv(published.folder.root.parent / "test.csv")["row_id"]
    assert "Test sets are left out" in page.locator("#scope").inner_text()
    assert "quokkat0" not in published.folder.errors_page.read_text()
    search(page, f"P00001, {tested[1]}")
    assert listed(page) == ["P00001"]
    assert tested[1] in page.locator("#warnings").inner_text()


@pytest.fixture(scope="module")
def without_final(tmp_path_factory):
    """A study with no final system and no test set, in which the floor comes first."""
    config = write_study(root := tmp_path_factory.mktemp("without_final"), ensembles={}, comparisons=[])
    for key in ("final", "unlabelled", "test"):
        del config[key]
    config["systems"] = {name: config["systems"][name] for name in ("majority", "tf_idf")}
    # So that TF-IDF makes errors.
    posts = pd.read_csv(root / "labelled.csv", keep_default_na=False)
    posts.loc[::7, "risk"] = "Middle"
    posts.to_csv(root / "labelled.csv", index=False)
    run_errors(plan := run(root, config, pages=False))
    return plan


def out_of_fold(plan):
    """The labelled posts with their folds, and the label that TF-IDF found most probable."""
    posts = pd.read_csv(plan.folder.root.parent / "labelled.csv", index_col="row_id")
    table = pd.read_parquet(plan.folder.pooled("tf_idf", "heldout", "risk"))
    best = table.loc[table.groupby("row_id")["probability"].idxmax()].set_index("row_id")
    return posts.assign(fold=best["fold"], predicted=best["label"])


def test_without_a_final_system_the_page_opens_on_one_that_reads_the_posts(without_final, open_page):
    page, posts = open_page(without_final.folder.errors_page), out_of_fold(without_final)
    assert page.locator("select[name=system] option").all_inner_texts() == ["tf_idf", "majority"]
    assert "Test sets" not in page.locator("#scope").inner_text()
    choose(page, error="risk:any error")
    assert listed(page) == where(posts["predicted"] != posts["risk"])


def shown_words(page):
    """For each drawn post, by the start of each line: its words with their weights."""
    return page.locator("article").evaluate_all("""all => all.map(post => Object.fromEntries(
      [...post.querySelectorAll(".words li")].map(line => [line.firstChild.textContent, Object.fromEntries(
        [...line.querySelectorAll(".word")].map(({ firstChild, lastChild }) =>
          [firstChild.textContent, Number(lastChild.textContent.replace("−", "-"))]))])))""")


def test_the_words_are_those_of_the_model_that_held_the_post_out(without_final, open_page):
    page, posts = open_page(without_final.folder.errors_page), out_of_fold(without_final)
    others = {fold: posts[posts["fold"] != fold] for fold in range(3)}
    references = {fold: fitted_reference(rows["post"], rows["risk"]) for fold, rows in others.items()}
    against = 0
    for post, lines in zip(posts[:50].itertuples(), shown_words(page), strict=True):
        weights = references[post.fold].word_weights(post.post)
        expected = {f"For {post.predicted} (risk): ": strongest(weights[post.predicted])}
        if post.risk != post.predicted:
            expected[f"Against {post.risk} (risk): "] = strongest(weights[post.risk], -1)
            against += 1
        assert {line for line in lines if "(risk)" in line} == expected.keys()
        for line, words in expected.items():
            assert lines[line] == pytest.approx(words, abs=0.011)
    assert against > 0
    choose(page, system="majority")
    assert page.locator(".words").count() == 0


def test_an_ensemble_shows_its_member_s_words_and_a_label_filter_keeps_that_label_s(page):
    assert page.locator(".words h4").first.inner_text().endswith("of tf_idf, one member of both")
    choose(page, system="tf_idf", gold="factors:food", predicted="factors:food")
    assert count(page) > 20
    for lines in shown_words(page):
        [words] = (words for line, words in lines.items() if "(factors)" in line)
        assert next(iter(words)) == FACTORS["food"]


def test_the_one_model_of_a_validation_set_weighs_the_words_of_all_its_posts(tmp_path):
    config = write_study(tmp_path, unlabelled=None, intervals={"resamples": 100})
    config |= {"validation": config.pop("test"), "systems": {"tf_idf": config["systems"]["tf_idf"]}}
    plan = run(tmp_path, config | {"ensembles": {}, "final": {}, "comparisons": []}, pages=False)
    heldout = read_heldout(plan)
    assert heldout.posts["fold"].nunique() > 1
    words = heldout_words.heldout_words(plan, heldout)["tf_idf", "risk"]
    assert sorted(words) == sorted(heldout.posts.index)


def test_the_limit_on_weighed_posts_keeps_the_errors(without_final, open_page, monkeypatch):
    monkeypatch.setattr(heldout_words, "MAX_POSTS", 60)
    run_errors(without_final)
    page = open_page(without_final.folder.errors_page)
    monkeypatch.undo()
    run_errors(without_final)
    assert page.evaluate('tasks[0].words.get("tf_idf").filter(Boolean).length') == 60
    choose(page, error="any error")
    assert 0 < count(page) == page.locator("article:has(.word)").count()
    choose(page, error="no error")
    page.get_by_role("button", name="Next").click()
    expect(page.locator(".words").last).to_contain_text("not computed")


def test_a_model_that_is_fitted_again_gives_words_only_if_it_predicts_as_before(
    without_final, open_page, monkeypatch
):
    path, fit = without_final.folder.errors_page, Classifier.fit
    before = path.read_text()
    for kept in without_final.folder.root.glob("data/*.fit"):
        kept.unlink()
    with monkeypatch.context() as patch:
        patch.setattr(Classifier, "fit", lambda *given: replace(new := fit(*given), weights=new.weights / 2))
        run_errors(without_final)
    page = open_page(path)
    run_errors(without_final)
    assert path.read_text() == before
    assert (count(page), page.locator(".words").count()) == (120, 0)
    assert "No words are shown for tf_idf" in page.locator("#warnings").inner_text()


def test_changing_the_system_keeps_the_filter_and_says_why_nothing_is_listed(page):
    choose(page, system="second", error="evidence:no answer")
    assert count(page) == 10
    for system, warning in (("first", ""), ("tf_idf", "tf_idf does not predict evidence")):
        choose(page, system=system)
        assert (count(page), page.get_by_label("Type of error").input_value()) == (0, "evidence:no answer")
        assert page.locator("#warnings").inner_text().split(".")[0] == warning
    choose(page, system="second")
    assert count(page) == 10


def test_an_address_from_another_study_is_not_followed_silently(page):
    page.goto(f"{page.url}#system=gone&constructor=1&page=99")
    expect(page.locator("#warnings p")).to_have_count(2)
    assert "system “gone”" in page.locator("#warnings").inner_text()
    assert len(drawn(page)) == 20


def test_the_systems_behind_final_are_named(page):
    assert page.locator("#tally tbody td:nth-child(2)").all_inner_texts() == [
        "final = both\nan ensemble of first, tf_idf",
        "final = first",
        "final = tf_idf",
    ]


def test_a_floor_is_the_last_system_of_the_menu(page, published):
    assert list(published.lineup.tasks_of)[-1] != "majority"
    assert page.locator("select[name=system] option").last.inner_text() == "majority"


def test_a_post_that_holds_markup_stays_text_under_its_highlights(page, published):
    search(page, "<img")
    post = page.locator(".post")
    assert post.text_content() == f"{MARKUP} P"
    assert post.locator("mark.gold").all_inner_texts() == ["red kite"]
    assert post.locator("mark.predicted").all_inner_texts() == ["blue lamp"]
    assert post.locator("mark.found").all_inner_texts() == ["<img"]
    assert page.locator("img, b").count() == 0
    assert published.folder.errors_page.stat().st_mode & 0o077 == 0


def test_a_further_columns_value_stays_out_of_the_address(published, open_page, tmp_path):
    def change(posts):
        return posts.assign(**{further_role("town"): ["Ashby", *["Zennor"] * 119]})

    page = open_page(page_of(published, tmp_path / "towns.html", change, 1, lambda row_id, _: row_id))
    page.get_by_label("town").select_option(label="Ashby")
    page.reload()
    assert listed(page) == ["P00000"]
    assert "ashby" not in page.url.lower()


def test_further_columns_filter_and_ids_are_saved_as_text(published, open_page, tmp_path):
    odd = {"P00000": '=HYPERLINK("x","y")', "P00002": "a,b;ü <b>", "P00003": "7", "P00004": "-5"}

    def change(posts):
        posts.loc["P00001", ["post", "risk"]] = ["I can’t find the cafe\u0301 at 7", None]
        return posts.assign(**{further_role("forum"): ["<b>x", "other", "<B>X ", None, "<b>x", *["z"] * 115]})

    page = open_page(
        page_of(published, tmp_path / "odd.html", change, 1, lambda row_id, _: odd.get(row_id, row_id))
    )
    page.get_by_label("forum").select_option(label="<b>x")
    assert saved(page) == ['\'=HYPERLINK("x","y")', "a,b;ü <b>", "-5"]
    assert page.locator("b").count() == 0
    page.get_by_label("forum").select_option(label="(blank)")
    page.reload()
    assert listed(page) == ["7"]
    page.get_by_role("button", name="Clear filters").click()
    search(page, "7")
    assert drawn(page)[:2] == ["7", "P00001"]
    search(page, "can't café")
    choose(page, gold="risk:(not annotated)")
    assert listed(page) == ["P00001"]
    assert page.locator("#tally tbody tr").first.locator(".number").all_inner_texts() == ["0", "0", "0"]


def test_the_keyboard_reaches_every_control_and_turns_the_page(page):
    reached = []
    for _ in range(page.locator("input, textarea, select, summary, button:enabled").count()):
        page.keyboard.press("Tab")
        reached.append(page.evaluate("document.activeElement.name || document.activeElement.id"))
        if reached[-1] == "system":
            page.keyboard.press("ArrowDown")
            assert page.url.endswith("#system=tf_idf")
    assert reached[:4] + reached[-2:] == ["skip", "search", "system", "error", "page", "next"]
    page.keyboard.press("Enter")
    assert drawn(page)[0] == "P00050"
    expect(page.locator("#count")).to_be_focused()
    expect(page.locator("#count")).to_be_in_viewport()


def test_the_keyboard_can_skip_the_filters(page):
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#count")).to_be_focused()


def test_gold_evidence_is_bold_on_paper(page, program, tmp_path):
    search(page, "P00000")
    page.emulate_media(color_scheme="dark")
    page.pdf(path=tmp_path / "page.pdf", print_background=False)
    command = [program("pdftohtml"), "-xml", "-stdout", "-i", tmp_path / "page.pdf"]
    bold = [node.text.strip() for node in ElementTree.fromstring(subprocess.check_output(command)).iter("b")]
    assert "red kite" in bold
    assert not any("blue lamp" in text for text in bold)


def test_unanswered_posts_are_no_errors_as_in_the_scores(page, published):
    metrics = pd.read_parquet(published.folder.metrics).set_index(["system", "task", "metric"])
    accuracy = metrics.loc["second", "risk", "accuracy"]
    choose(page, system="second")
    wrong = round(accuracy["n"] * (1 - accuracy["value"]))
    tally = page.locator("#tally tbody tr").first.locator(".number").all_inner_texts()
    assert tally == ["110", str(wrong), "10"]
    choose(page, error="risk:any error")
    assert count(page) == wrong
    choose(page, error="risk:no error")
    assert count(page) == 110 - wrong


def test_errors_of_evidence_are_the_posts_below_a_phrase_f1_of_one(page, files):
    # Each post has at most one phrase on either side, and no phrase is a part of another.
    gold, said = files["gold"]["evidence"], files["first"]["evidence"]
    quoted = pd.Series(
        [phrase in post for phrase, post in zip(said, files["gold"]["post"], strict=True)], gold.index
    )
    choose(page, system="first", error="evidence:missed phrase")
    assert listed(page) == where((gold != "none") & (gold != said))
    choose(page, error="evidence:extra phrase")
    assert listed(page) == where(quoted & (gold != said))


# Counts in the page, since a round trip for each choice would take minutes.
COUNTS = """views => views.map(view => listPosts(readView(new URLSearchParams(view)).view).posts.length)"""


def test_the_errors_of_every_system_give_the_study_s_scores(full_study, open_page):
    page, plan = open_page(full_study.folder.errors_page), full_study
    metrics = pd.read_parquet(plan.folder.metrics).set_index(["system", "task", "metric"]).sort_index()

    def counts(*views):
        return page.evaluate(COUNTS, views)

    for name in ["final", *plan.lineup.tasks_of]:
        answerers = plan.study.final if name == "final" else dict.fromkeys(plan.lineup.tasks_of[name], name)
        if "risk" in answerers:
            accuracy = metrics.loc[answerers["risk"], "risk", "accuracy"]
            kinds = ["any error", "no error", "too low", "too high"]
            wrong, right, low, high = counts(*({"system": name, "error": f"risk:{kind}"} for kind in kinds))
            assert (wrong + right, low + high) == (accuracy["n"], wrong)
            assert right / accuracy["n"] == pytest.approx(accuracy["value"])
        if "factors" in answerers:
            scores = []
            for label in plan.codebook.tasks["factors"].labels:
                view = {"system": name, "label": f"factors:{label}"}
                hits, wrong = counts(view | {"error": "no error"}, view | {"error": "any error"})
                scores.append(2 * hits / (2 * hits + wrong) if hits else 0)
            macro_f1 = metrics.loc[answerers["factors"], "factors", "macro_f1"]["value"]
            assert sum(scores) / len(scores) == pytest.approx(macro_f1)

    shares = pd.read_csv(plan.folder.table("triage/risk", "csv"), index_col=0)["under-triage"]
    at_risk = plan.posts("heldout")["risk"].isin(["Behavior", "Attempt"]).sum()
    missed = counts(*({"system": name, "error": "risk:high risk missed"} for name in shares.index))
    assert missed == [round(share * at_risk) for share in shares]
    assert any(missed)


def test_back_and_a_reload_restore_the_view(full_study, open_page):
    page = open_page(full_study.folder.errors_page)
    names = [name for name, tasks in full_study.lineup.tasks_of.items() if "factors" in tasks]
    views = [seen(page)]
    choose(page, system=names[0])
    views.append(seen(page))
    choose(page, error="factors:any error")
    views.append(seen(page))
    search(page, "e")
    views.append(seen(page))
    page.get_by_role("button", name="Next").click()
    views.append(last := seen(page))
    assert len({text for _, text in views}) == 5

    page.reload()
    assert seen(page) == last
    page.goto(full_study.folder.report.as_uri())
    for view in reversed(views):
        page.go_back()
        assert seen(page) == view
    page.go_forward()
    assert seen(page) == views[1]


CONTRASTS = """all => all.map(node => {
  const paint = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (...layers) => {
    for (paint.fillStyle of layers) paint.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...paint.getImageData(0, 0, 1, 1).data].map(value => (value / 255) ** 2.2);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const style = getComputedStyle(node), paper = getComputedStyle(document.body).backgroundColor;
  return luminance(style.color) / luminance(paper, style.backgroundColor);
})"""


def test_a_narrow_dark_screen_shows_everything(full_study, open_page):
    page = open_page(full_study.folder.errors_page)
    page.set_viewport_size({"width": 390, "height": 800})
    page.emulate_media(color_scheme="dark")
    choose(page, versus=full_study.study.final["evidence"], error="any error")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    cut = "all => all.filter(cell => cell.scrollWidth > cell.clientWidth + 1).length"
    assert page.locator("td, th, .post, .words, form").evaluate_all(cut) == 0
    # Light on dark, by WCAG's ratio for small text.
    for kind in ("mark.gold", ".error", ".confidence", "select", "button", ".notice", ".post"):
        assert min(page.locator(kind).evaluate_all(CONTRASTS)) > 4.5, kind


def test_a_print_holds_every_post_of_the_view_and_says_which_view(full_study, open_page, program, tmp_path):
    page = open_page(full_study.folder.errors_page)
    choose(page, error="factors:any error")
    ids = listed(page)
    assert len(ids) > len(on_screen := drawn(page))
    text = printed(page, program, tmp_path)
    assert re.findall(r"\bP\d{5}\b", text) == ids
    assert "System: final · Type of error: factors: any error" in text
    assert "Showing posts" not in text
    assert drawn(page) == on_screen


def test_twenty_thousand_posts_are_searched_saved_and_printed_in_parts(
    published, files, open_page, program, tmp_path
):
    def with_dates(posts):
        return posts.assign(**{further_role("time"): [f"day-{place}." for place in range(len(posts))]})

    path = page_of(
        published, tmp_path / "large.html", with_dates, 167, lambda row_id, copy: f"{row_id}-{copy}"
    )
    assert path.stat().st_size < 20_040 * 500
    page = open_page(path)
    assert count(page) == 20_040
    # What keeps it quick: the page holds only 50 posts, and no menu with an option for each.
    assert page.locator("*").count() < 5000
    search(page, "day-20039.")
    assert drawn(page) == ["P00119-166"]
    search(page, "")
    choose(page, system="first", error="risk:any error")
    wrong = where(files["first"]["risk"] != files["gold"]["risk"])
    ids = [f"{row_id}-{copy}" for copy in range(167) for row_id in wrong]
    assert saved(page) == ids
    paste(page, "\n".join([*ids, "unknown"]))
    assert count(page) == len(ids)
    search(page, "")
    choose_quickly = """() => {
      const started = performance.now(), order = document.querySelector("[name=order]");
      order.value = "risk:least confident first";
      order.dispatchEvent(new Event("change"));
      return performance.now() - started;
    }"""
    # Generous, for a busy machine. Drawing every post, or anything quadratic, takes far longer.
    assert page.evaluate(choose_quickly) < 3000

    page.get_by_label("Page").fill("3")
    page.keyboard.press("Enter")
    text = printed(page, program, tmp_path)
    assert re.findall(r"P\d{5}-\d+", text) == ids[100:600]
    assert text.count(f"Showing posts 101 to 600 of {len(ids):,}.") == 2
    assert "go to page 13" in text
