"""What the top of a report tells its reader, for studies of each kind."""

import pandas as pd
import pytest
from in_process import AWKWARD
from playwright.sync_api import expect

from riskfold.core.codebook import ChoiceTask
from riskfold.report.table import Mark
from riskfold.report.text.outcomes import outcome_of

pytestmark = pytest.mark.xdist_group("published")


def definitions(card):
    names, texts = (card.locator(f".labels {part}").all_text_contents() for part in (".name", "dd"))
    return dict(zip(names, texts, strict=True))


def main_scores(plan):
    stored = pd.read_parquet(plan.folder.metrics).query("task == 'risk' and metric == 'weighted_f1'")
    return stored.set_index("system")


@pytest.mark.parametrize("width", [390, 1280])
def test_the_demo_s_first_screen_says_what_is_predicted(demo_study, show_report, cup, width):
    card = show_report(demo_study, width).locator("#findings-risk")
    expect(card.locator("q")).to_contain_text("suicide risk")
    expect(card.get_by_text(cup.tasks["risk"].labels["Indicator"])).to_be_in_viewport()
    assert definitions(card) == cup.tasks["risk"].labels
    assert card.locator("dt:has(.high-risk) .name").all_text_contents() == ["Behavior", "Attempt"]


def test_a_long_list_of_labels_is_folded_but_printed(demo_study, show_report, cup):
    page = show_report(demo_study)
    card = page.locator("#findings-factors")
    assert definitions(card) == cup.tasks["factors"].labels
    expect(card.locator(".labels")).to_be_hidden()
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    expect(card.locator(".labels")).to_be_visible()


def test_labels_without_definitions_are_listed_by_name(published, show_report):
    card = show_report(published).locator("#findings-factors")
    assert card.locator(".labels li").all_inner_texts() == ["weather", "food", AWKWARD]
    assert card.locator(".labels dd, q").count() == 0


def test_a_definition_stays_text(troubled_study, show_report):
    card = show_report(troubled_study).locator("#findings-risk")
    assert definitions(card)["Low"] == "It has <i>a pebble</i>."


def test_a_task_of_users_says_so(users_study, show_report):
    page = show_report(users_study)
    for task in ("risk", "topics"):
        card = page.locator(f"#findings-{task}")
        expect(card.locator(".outcome")).to_contain_text("each user")
        assert definitions(card) == users_study.codebook.tasks[task].labels
        # The codebook has no prompt of its own.
        assert card.locator("q").count() == 0


@pytest.mark.parametrize(
    ("prompt", "instruction"),
    [
        ("Rate the\nmood, e.g. low. For example, 'so tired' is low.\n{post}", "Rate the mood, e.g. low."),
        ("请判断情绪。例如：累\n{post}", "请判断情绪。"),
        ("Example: so tired. It is low.\n{post}", ""),
        ("Examples:\nso tired. It is low.\n{post}", ""),
        ("Rate the mood\nExample: so tired.\n{post}", ""),
        ("Rate the mood\n\nso tired.\n{post}", ""),
        ("Rate the mood, as in 'so tired.' or \"so glad. Really\".\n{post}", ""),
        ("{post}\nWhich mood is it?", ""),
    ],
)
def test_a_card_quotes_a_prompt_s_first_sentence_and_never_its_examples(prompt, instruction):
    assert (
        outcome_of(ChoiceTask(kind="choice", labels=["low", "high"], prompt=prompt)).instruction
        == instruction
    )


def test_warnings_stand_above_the_scores_and_tables_link_to_them(troubled_study, show_report):
    page = show_report(troubled_study)
    leak, of_other_system = page.locator("#warnings > ol > li"), page.locator("#other-warnings li").first
    expect(leak.first).to_be_in_viewport()
    assert leak.first.bounding_box()["y"] < page.locator(".card").first.bounding_box()["y"]
    expect(of_other_system).to_be_hidden()
    anchor = of_other_system.get_attribute("id")
    page.locator("nav a[href='#tables/details/risk']").click()
    page.locator(f"[id='tables/details/risk'] a[href='#{anchor}']").click()
    expect(of_other_system).to_be_in_viewport()


def test_tied_systems_share_the_first_rank(troubled_study, show_report):
    card, scores = show_report(troubled_study).locator("#findings-risk"), main_scores(troubled_study)["value"]
    tied = list(scores.index[scores == scores.max()])
    assert len(tied) == 2
    for name in tied:
        place = card.locator(".ranking li:has(.role.best)", has_text=name)
        expect(place).to_have_attribute("value", "1")
        expect(card.locator(".answers dd").first).to_contain_text(name)
    assert card.locator(".ranking li").nth(2).get_attribute("value") == "3"


def test_a_score_on_fewer_posts_shows_its_count_and_its_mark(troubled_study, show_report):
    card = show_report(troubled_study).locator("#findings-risk")
    assert main_scores(troubled_study).loc["twin", "n"] == 110
    expect(card.locator(".answers dd").first).to_contain_text("110 of")
    expect(card.locator(".ranking li", has_text="twin")).to_contain_text(Mark.FEWER_POSTS)
    expect(card.locator(".ranking li", has_text="majority")).not_to_contain_text(Mark.FEWER_POSTS)


@pytest.mark.parametrize(
    ("study", "system", "anchor", "is_held_out"),
    [
        ("published", "final", "tables/study/test", True),
        ("troubled_study", "twin", "tables/test/risk", False),
    ],
)
def test_a_test_score_is_on_the_card_and_its_table_marks_a_leak(
    request, show_report, study, system, anchor, is_held_out
):
    plan = request.getfixturevalue(study)
    stored = pd.read_parquet(plan.folder.test_metrics).query("task == 'risk' and metric == 'weighted_f1'")
    score, page = f"{stored.set_index('system').loc[f'{system} (test)', 'value']:.4f}", show_report(plan)
    expect(page.locator("#findings-risk .answers")).to_contain_text(score)
    page.locator(f"nav a[href='#{anchor}']").click()
    cell = page.locator(f"[id='{anchor}'] td", has_text=score).first
    expect(cell).to_be_in_viewport()
    assert (Mark.NOT_HELD_OUT not in cell.inner_text()) == is_held_out


def test_without_a_final_system_the_best_one_leads(troubled_study, show_report):
    page = show_report(troubled_study, unfolded=True)
    assert page.locator(":is(.card, table) .role.final").count() == 0
    expect(page.locator("#overall table").first).to_contain_text(
        f"{main_scores(troubled_study)['value'].max():.4f}"
    )
