"""The config keys of ensembles and decision rules."""

from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, ValidationInfo, field_validator, model_validator

from riskfold.combine.cascade import DEFAULT_TOLERANCE, Cascade
from riskfold.combine.combiners import Combiner, Consensus, Mean, Overlap
from riskfold.combine.rules.base import Rule, RuleOptions, SharedDecisions
from riskfold.combine.rules.cutoffs import Half, OwnThresholds, Threshold, UnfittedHalf
from riskfold.combine.rules.likeliest import Likeliest
from riskfold.combine.rules.max_missed import MaxMissed, MaxMissedOptions
from riskfold.combine.rules.registry import RULES
from riskfold.combine.rules.votes import Votes
from riskfold.combine.selection import Best, BestPerLabel, Candidate
from riskfold.combine.stacking import Stack
from riskfold.core.codebook import ChoiceTask, SpansTask, Task
from riskfold.core.errors import suggest, unknown
from riskfold.core.schema import Names, Settings

# Per kind of task: the key of `decisions` that names its rule.
RULE_KEYS = {"checklist": "rule", "choice": "choice_rule", "spans": "spans_rule"}
# The combiner that each value of an ensemble's `method`, and of its `consensus`, stands for.
METHODS: dict[str, type[Combiner]] = {"mean": Mean, "stack": Stack, "best": Best, "cascade": Cascade}
CONSENSUS: dict[str, type[Combiner]] = {"exact": Consensus, "overlap": Overlap}


class Ensemble(Settings):
    """An [ensemble](decisions.md#ensembles) combines several systems' predictions."""

    members: list[str] = Field(min_length=2)
    """Two or more systems."""
    tasks: Names | None = None
    """By default, the tasks that all members predict."""
    method: Literal["mean", "stack", "best", "cascade"] = "mean"
    """How to combine choices and checklists."""
    tolerance: float = Field(DEFAULT_TOLERANCE, ge=0, le=1)
    """How far a cascade's main score may fall below its last member's."""
    min_answers: int | None = Field(None, ge=1)
    """Members that must give a prediction for a post; by default all, or 1 for a stack."""
    min_votes: int | None = Field(None, ge=1)
    """Members that must quote a phrase; by default a majority, or 1 with `overlap`."""
    consensus: Literal["exact", "overlap"] = "exact"
    """How to combine evidence phrases."""
    select: Literal["nested", "all_folds"] | None = None
    """Instead of `method`, take each checklist label from the member with the best F1. Only `nested` gives
    held-out scores.
    """

    @field_validator("min_answers", "min_votes")
    @classmethod
    def _has_enough_members(cls, quorum: int | None, info: ValidationInfo) -> int | None:
        if quorum and (members := info.data.get("members")) and quorum > len(members):
            raise ValueError(f"{quorum} is more than its {len(members)} members")
        return quorum

    @field_validator("select")
    @classmethod
    def _replaces_the_method(cls, select: str | None, info: ValidationInfo) -> str | None:
        if select and (info.data.get("method", "mean") != "mean" or info.data.get("min_answers")):
            raise ValueError("it takes the place of a method, so leave out method and min_answers")
        return select

    @model_validator(mode="after")
    def _best_has_no_quorum(self) -> Self:
        if self.combiner_type.picks_one and (self.min_votes or self.min_answers):
            raise ValueError("method best combines nothing, so it takes only members and tasks")
        return self

    @model_validator(mode="after")
    def _only_a_cascade_has_a_tolerance(self) -> Self:
        if not self.combiner_type.passes_on and self.tolerance != DEFAULT_TOLERANCE:
            raise ValueError("tolerance is for method cascade")
        if self.combiner_type.passes_on and (self.min_votes or self.min_answers):
            raise ValueError("method cascade takes only members, tasks and tolerance")
        return self

    @property
    def is_held_out(self) -> bool:
        """Return False if its combiner is fitted to the very posts that it is scored on."""
        return self.select != "all_folds"

    @property
    def combiner_type(self) -> type[Combiner]:
        """Return the combiner that `method` and `select` stand for. It answers choices and checklists."""
        return BestPerLabel if self.select else METHODS[self.method]

    def combiner(self, task: Task, candidate_of: Callable[[str], Candidate] | None = None) -> Combiner:
        """Return its unfitted combiner for a task. `method: best` needs the `Candidate` of each member."""
        if self.combiner_type is Best:
            assert candidate_of
            candidates = list(map(candidate_of, self.members))
            systems = dict.fromkeys(system for candidate in candidates for system in candidate.members)
            return Best(task, list(systems), candidates=candidates)
        if isinstance(task, SpansTask):
            return CONSENSUS[self.consensus](task, self.members, self.min_votes)
        if self.combiner_type is Cascade and isinstance(task, ChoiceTask):
            return Cascade(task, self.members, tolerance=self.tolerance)
        return self.combiner_type(task, self.members, self.min_answers)


def selection_name(task: str) -> str:
    """Return the name of the ensemble that stands for the candidates which `final` lists for this task."""
    return f"best_of_{task}"


def _options_of_its_rule(raw: Any) -> Any:
    if not isinstance(raw, dict) or "rule" not in raw:
        return raw
    if (name := str(raw["rule"])) not in RULES:
        raise ValueError(f"there is no rule {name!r}; {suggest(name, RULES)}")
    return RULES[name].options_type().model_validate(raw)


class Decisions(SharedDecisions):
    """The [decision rules](decisions.md) that turn probabilities into predictions.

    The rules that its methods return are not yet fitted.
    """

    rule: str = "rate_matched"
    """The rule for checklist tasks."""
    choice_rule: str = "likeliest"
    """The rule for choice tasks."""
    spans_rule: str = "votes"
    """The rule for spans tasks."""
    tasks: dict[str, Annotated[SerializeAsAny[RuleOptions], BeforeValidator(_options_of_its_rule)]] = {}

    @field_validator(*RULE_KEYS.values())
    @classmethod
    def _suits_its_tasks(cls, name: str, info: ValidationInfo) -> str:
        kind = next(kind for kind, key in RULE_KEYS.items() if key == info.field_name)
        if name not in (known := plain_rules(kind)):
            raise ValueError(f"there is no {kind} rule {name!r}; {suggest(name, known)}")
        return name

    def options_for(self, name: str, task: Task) -> RuleOptions:
        """Return a task's rule and its options: its entry in `tasks`, or else the rule for its kind."""
        return self.tasks.get(name) or _default_options(getattr(self, RULE_KEYS[task.kind]))

    def rule_for(self, name: str, task: Task) -> Rule:
        return self.rule_with(self.options_for(name, task), task)

    def overridden(self, other: "Decisions", tasks: Mapping[str, Task]) -> "Decisions":
        """Apply the keys that `other` spells out. Its rule for a kind wins over our rule for a task."""
        changed = {key: getattr(other, key) for key in other.model_fields_set}
        kept = {name: rule for name, rule in self.tasks.items() if RULE_KEYS[tasks[name].kind] not in changed}
        return self.model_copy(update=changed | {"tasks": kept | other.tasks})

    def plain_rule(self, name: str, task: Task) -> Rule:
        """Return the rule of this name, with its default options."""
        return self.rule_with(_default_options(name), task)

    def rule_with(self, options: RuleOptions, task: Task) -> Rule:
        """Return the rule that these options name."""
        rule_type = RULES[options.rule]
        if task.kind == "checklist" and rule_type.on_checklists:
            rule_type = rule_type.on_checklists
        return rule_type(task, self, options)

    def as_given(self, task: Task, *, has_own_thresholds: bool = False) -> Rule:
        """Return the rule that leaves a system's answers to a choice or a checklist as they are."""
        if has_own_thresholds:
            return OwnThresholds(task, self, _default_options(Half.name))
        return self.plain_rule(Likeliest.name if isinstance(task, ChoiceTask) else Half.name, task)

    def without_labels(self, task: Task) -> Rule:
        """Return the rule of a task for which nothing can be fitted."""
        if task.kind == "checklist":
            return UnfittedHalf(task, self, _default_options(Half.name))
        return self.plain_rule(Likeliest.name if isinstance(task, ChoiceTask) else Votes.name, task)

    def threshold_rule(self, rule: Rule) -> Threshold:
        """Return this rule of a checklist if it fits a threshold for each label, or else `threshold`."""
        if isinstance(rule, Threshold):
            return rule
        return Threshold(rule.task, self, _default_options(Threshold.name))

    def miss_limit_rule(self, task: Task, share: float, labels: list[str]) -> Rule:
        """Return the rule that misses at most this share of the posts with these labels."""
        return self.rule_with(MaxMissedOptions(rule=MaxMissed.name, share=share, labels=labels), task)

    def problems(self, key: str, tasks: Mapping[str, Task]) -> Iterator[str]:
        """Yield what does not suit the codebook's tasks. `key` is where the config has these decisions."""
        yield from unknown(f"{key}.tasks", self.tasks, tasks, "task")
        for name in filter(tasks.__contains__, self.tasks):
            task, rule = tasks[name], self.tasks[name].rule
            if rule in (suitable := rule_names(task.kind)):
                yield from (f"{key}.tasks.{name}.{text}" for text in self.rule_for(name, task).problems())
            yield from unknown(f"{key}.tasks.{name}.rule", [rule], suitable, f"{task.kind} rule")


def _default_options(rule: str) -> RuleOptions:
    return RULES[rule].options_type()(rule=rule)


def rule_names(task_kind: str) -> list[str]:
    return [name for name, rule in RULES.items() if task_kind in rule.task_kinds]


def plain_rules(task_kind: str) -> list[str]:
    """Return the names of the rules that answer this kind of task with no further key."""

    def needs_options(name: str) -> bool:
        fields = RULES[name].options_type().model_fields
        return any(field.is_required() for key, field in fields.items() if key != "rule")

    return [name for name in rule_names(task_kind) if not needs_options(name)]
