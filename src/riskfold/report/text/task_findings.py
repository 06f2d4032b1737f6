"""The key results of one task, in sentences that are made from its numbers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from riskfold.analysis.bootstrap import CONFIDENCE, Estimate
from riskfold.analysis.heldout import floors
from riskfold.analysis.labels import label_f1
from riskfold.analysis.misses import count_misses
from riskfold.core.codebook import ChoiceTask, LabelledTask, SpansTask
from riskfold.core.metrics import METRICS, floor_metric, scorable
from riskfold.report import catalogue, conditions
from riskfold.report.scoreboard import Scoreboard, title
from riskfold.report.table import Mark, PValue, format_number
from riskfold.report.text.sentences import (
    Sentence,
    listed,
    named,
    ordinal,
    say,
    strong,
    with_interval,
)
from riskfold.report.wording import counted
from riskfold.study.high_risk import high_risk_labels

WEAKEST_LABELS = 3


@dataclass(frozen=True)
class KeyResult:
    """One line of a task's card in the report, such as its best system."""

    # A word or two for the question.
    topic: str
    sentence: Sentence
    # The name of the table that holds its numbers.
    table: str


class TaskFindings:
    """One task's ranking of systems, and the key results that follow from it."""

    def __init__(self, scoreboard: Scoreboard, task: str) -> None:
        self.scoreboard, self.task = scoreboard, task
        self.heldout, self.style = scoreboard.heldout, scoreboard.study.tables
        self.asked = scoreboard.codebook.tasks[task]
        self.scores = {name: scoreboard.main(name, task) for name in scoreboard.competing(task)}
        defined = [name for name, score in self.scores.items() if not math.isnan(score.value)]
        # Without those whose score is undefined. Equals keep the config's order.
        self.ranking = sorted(defined, key=lambda name: -self.scores[name].value)
        self.best, self.lead = scoreboard.best(task), scoreboard.lead(task)
        self.final = scoreboard.study.final.get(task)
        # The best, and those that it is fair to compare with it.
        self.rivals = [name for name in self.ranking if self.is_held_out(name) == self.is_held_out(self.best)]

    def is_held_out(self, name: str) -> bool:
        return Mark.NOT_HELD_OUT not in self.scoreboard.marks(name, self.task)

    def rank(self, name: str) -> int:
        """Return a system's rank. Tied systems share the higher one."""
        return 1 + sum(score.value > self.scores[name].value for score in self.scores.values())

    def floor(self) -> Estimate | None:
        """Return the best score to be had without reading the posts, if the study has one."""
        if isinstance(self.asked, SpansTask):
            return self.scoreboard.scores[self.lead, self.task][floor_metric(self.asked)]
        return next((self.scores[name] for name in self.ranking if self.is_floor(name)), None)

    def is_floor(self, name: str) -> bool:
        return name in floors(self.scoreboard.lineup)

    def findings(self) -> list[KeyResult]:
        task, is_choice = self.task, isinstance(self.asked, ChoiceTask)
        of_tests = f"test/{task}" if conditions.has_tested_systems(self.scoreboard, task) else catalogue.TEST
        found = [
            KeyResult("Best", self._best(), f"details/{task}" if isinstance(self.asked, SpansTask) else task),
            KeyResult("Margin", self._margin(), f"margin/{task}"),
            KeyResult("Final", self._final(), f"details/{task}"),
            *(KeyResult("Test", sentence, of_tests) for sentence in self._tests()),
            *(KeyResult("Missed", sentence, f"misses/{task}") for sentence in self._misses()),
            KeyResult("Screening", self._screening(), f"diagnostic/{task}"),
            KeyResult("Weakest", self._weakest(), f"by_label/{task}" if is_choice else f"labels/{task}"),
        ]
        return [
            replace(finding, sentence=self._in_unit(finding.sentence))
            for finding in found
            if finding.sentence
        ]

    def _in_unit(self, sentence: Sentence) -> Sentence:
        return [
            piece
            if piece.kind == "name"
            else replace(piece, text=self.scoreboard.in_unit(piece.text, self.task))
            for piece in sentence
        ]

    @property
    def explanation(self) -> str:
        """Return what its main metric means."""
        return self.scoreboard.in_unit(METRICS[self.asked.metric].explanation, self.task)

    def _scored(self, name: str) -> Sentence:
        score, posts = self.scores[name], self.scoreboard.labelled(self.task)
        sentence = with_interval(score, self.style, self.scoreboard.marks(name, self.task))
        if score.n < posts:
            sentence += say(" on the {} of {} posts that it answered", score.n, posts)
        return sentence

    def _equals(self) -> list[str]:
        return [name for name in self.rivals if self.scores[name].value == self.scores[self.best].value]

    def _best(self) -> Sentence:
        metric, count, equals = title(self.asked.metric), len(self.scores), self._equals()
        if not equals:
            return say("The {} is undefined on these posts for every held-out system.", metric)
        if count == 1:
            sentence = say(
                "{} is the only system, with {} {}.", named(self.best), metric, self._scored(self.best)
            )
        elif len(equals) == 1:
            template = "{} is the best of {} systems, with {} {}."
            sentence = say(template, named(self.best), count, metric, self._scored(self.best))
        else:
            scores = listed(self._scored(name) for name in equals)
            if len({self.scores[name] for name in equals}) == 1:
                scores = self._scored(self.best)
            sentence = say(
                "{} tie for the best of {} systems, with {} {}.", named(*equals), count, metric, scores
            )
        if higher := self.ranking[: self.rank(self.best) - 1]:
            sentence += say(" Higher scores that are not held out come from {}.", named(*higher))
        if floor := self.floor():
            sentence += say(" The trivial baseline scores {}.", format_number(floor.value, self.style))
        return sentence

    def _margin(self) -> Sentence:
        if len(self.rivals) < 2:
            return []
        if len(self._equals()) > 1:
            return say("The top scores are tied, so {}.", strong("no system is ahead"))
        runner_up = self.rivals[1]
        difference = self.heldout.pair(self.best, runner_up, self.task, self.asked.metric).difference
        gap, p_value = difference.estimate(), difference.p_value()
        if math.isnan(p_value):
            return say("The lead over the runner-up, {}, cannot be tested on these posts.", named(runner_up))
        verdict = "not significantly better than"
        if p_value < 1 - CONFIDENCE:
            # It can be behind on the posts that both answered, if the two answered different ones.
            verdict = "significantly better than" if gap.value > 0 else "significantly worse than"
        shared = ""
        if gap.n < self.scoreboard.labelled(self.task):
            shared = f", on the {counted(gap.n, 'post')} that both answered"
        p_text = format_number(PValue(p_value), self.style)
        return say(
            "{} is {} the runner-up, {}{}. The difference is {}, p {}, in a post hoc paired test.",
            named(self.best),
            strong(verdict),
            named(runner_up),
            shared,
            with_interval(gap, self.style),
            p_text.replace("<", "< ") if p_text.startswith("<") else f"= {p_text}",
        )

    def _final(self) -> Sentence:
        if not (final := self.final):
            return []
        if final in self._equals():
            return say("{} is also the final system.", named(final))
        if final not in self.ranking:
            return say("The final system, {}, has no defined score.", named(final))
        return say(
            "The final system is {}, which scores {}. It ranks {}{}.",
            named(final),
            self._scored(final),
            strong(f"{ordinal(self.rank(final))} of {len(self.scores)}"),
            "" if self.is_held_out(final) else ", and is not held out",
        )

    def _tests(self) -> Iterator[Sentence]:
        for test in self.scoreboard.further.tests.values():
            if answering := test.answering(self.task):
                name = self.scoreboard.lead_among(self.task, answering)
                score = test.all_scores(name, self.task)[self.asked.metric].estimate()
                yield say(
                    "On {} of the test set {}, {} scores {}{}.",
                    counted(score.n, "post"),
                    named(test.name),
                    named(name),
                    with_interval(score, self.style),
                    ", but that set overlaps with the training data" if test.leaks else "",
                )

    def _misses(self) -> Iterator[Sentence]:
        labels = high_risk_labels(self.scoreboard.study, self.task, self.asked)
        if labels and isinstance(self.asked, ChoiceTask):
            yield self._missed(labels)
        else:
            yield from (self._missed([label]) for label in labels)

    def _missed(self, labels: list[str]) -> Sentence:
        gold, answers = self.heldout.posts[self.task], self.heldout.answers(self.lead, self.task)
        counts, which = count_misses(self.asked, labels, gold, answers), named(*labels, last="or")
        if not counts.high_risk + counts.unanswered_high_risk:
            return say("No post is high risk ({}), so misses cannot be counted.", which)
        sentence = say(
            "{} misses {} high-risk posts ({}). It wrongly flags {} of the other {}.",
            named(self.lead),
            strong(f"{counts.missed:,} of {counts.high_risk:,}"),
            which,
            counts.false_positives,
            counted(counts.others, "post"),
        )
        if unanswered := counts.unanswered_high_risk:
            sentence += say(" It leaves {} unanswered.", strong(counted(unanswered, "more high-risk post")))
        return sentence

    def _screening(self) -> Sentence:
        scores = self.scoreboard.scores[self.lead, self.task]
        marks = self.scoreboard.marks(self.lead, self.task)
        metrics = ["sensitivity", "specificity", "positive_f1"]
        if self.scoreboard.lineup.has_probabilities(self.lead, self.task):
            metrics.append("auroc")
        shown = [
            say("{} {}", title(metric), with_interval(scores[metric], self.style, marks))
            for metric in metrics
            if metric in scores and not math.isnan(scores[metric].value)
        ]
        return say("In detecting high risk, {} has {}.", named(self.lead), listed(shown)) if shown else []

    def _weakest(self) -> Sentence:
        if not isinstance(self.asked, LabelledTask):
            return []
        gold, answers = self.heldout.posts[self.task], self.heldout.answers(self.lead, self.task)
        support = gold[scorable(gold, answers)].explode().value_counts()
        if len(support) < 2:
            return []
        scores = label_f1(self.heldout.bootstrap, self.asked, gold, answers)
        f1 = {label: score.value for label, score in scores.items() if label in support}
        ranked = sorted(f1, key=lambda label: (f1[label], -support[label]))
        weakest = [label for label in ranked[: min(WEAKEST_LABELS, len(ranked) // 2)] if f1[label] < 1]
        if not weakest:
            return []
        shown = [
            say(
                "{} (F1 {}, {})",
                named(label),
                format_number(f1[label], self.style),
                counted(support[label], "post"),
            )
            for label in weakest
        ]
        plural = "s" if len(weakest) > 1 else ""
        sentence = say("{} does worst on the label{} {}.", named(self.lead), plural, listed(shown))
        if as_low := sum(f1[label] == f1[weakest[-1]] for label in ranked[len(weakest) :]):
            sentence += say(" The F1 of {} is equally low.", counted(as_low, "more label"))
        return sentence
