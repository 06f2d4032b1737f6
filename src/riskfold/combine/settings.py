"""The config keys of ensembles and decision rules."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, SerializeAsAny, ValidationInfo, field_validator

from riskfold.combine.combiners import Combiner, Consensus, Mean, Overlap, Select
from riskfold.combine.rules.base import Rule, RuleOptions, SharedDecisions
from riskfold.combine.rules.registry import DEFAULT_RULES, RULES
from riskfold.combine.stacking import Stack
from riskfold.core.codebook import SpansTask, Task
from riskfold.core.errors import suggest
from riskfold.core.schema import Names, Settings

# Per kind of task: the key of `decisions` that names its rule.
RULE_KEYS = {"checklist": "rule", "choice": "choice_rule", "spans": "spans_rule"}


class Ensemble(Settings):
    """Several systems whose predictions are combined into one table."""

    members: list[str] = Field(min_length=2)
    tasks: Names | None = None
    # For choices and checklists. With `best`, for any task, the members are candidates and may be ensembles.
    method: Literal["mean", "stack", "best"] = "mean"
    # The members that must answer a post: by default, all for a mean and one for a stack.
    min_answers: int | None = Field(None, ge=1)
    min_votes: int | None = Field(None, ge=1)
    # Whether members agree on a phrase only if they quote the same words, or also if their phrases overlap.
    consensus: Literal["exact", "overlap"] = "exact"
    # In place of the mean: each label of a checklist from the member that is best at it.
    select: Literal["nested", "all_folds"] | None = None

    @property
    def is_held_out(self) -> bool:
        """False if its combiner is fitted to the very posts that it is scored on."""
        return self.select != "all_folds"

    def combiner(self, task: Task) -> Combiner:
        """Not yet fitted. That of `method: best` needs its candidates' rules, so the lineup makes it."""
        assert self.method != "best"
        if isinstance(task, SpansTask):
            return (Overlap if self.consensus == "overlap" else Consensus)(task, self.members, self.min_votes)
        if self.method == "stack":
            return Stack(task, self.members, self.min_answers or 1)
        return Select(task, self.members) if self.select else Mean(task, self.members, self.min_answers)


def selection_name(task: str) -> str:
    """The name of the ensemble that stands for the candidates which `final` lists for this task."""
    return f"best_of_{task}"


def _options_of_its_rule(raw: Any) -> Any:
    if not isinstance(raw, dict) or "rule" not in raw:
        return raw
    if (name := str(raw["rule"])) not in RULES:
        raise ValueError(f"there is no rule {name!r}; {suggest(name, RULES)}")
    return RULES[name].options_type().model_validate(raw)


class Decisions(SharedDecisions):
    """Which rule answers each task."""

    # For every checklist, choice and spans task that `tasks` does not name.
    rule: str = DEFAULT_RULES["checklist"]
    choice_rule: str = DEFAULT_RULES["choice"]
    spans_rule: str = DEFAULT_RULES["spans"]
    tasks: dict[str, Annotated[SerializeAsAny[RuleOptions], BeforeValidator(_options_of_its_rule)]] = {}

    @field_validator(*RULE_KEYS.values())
    @classmethod
    def _suits_its_tasks(cls, name: str, info: ValidationInfo) -> str:
        kind = next(kind for kind, key in RULE_KEYS.items() if key == info.field_name)
        if name not in (known := plain_rules(kind)):
            raise ValueError(f"there is no {kind} rule {name!r}; {suggest(name, known)}")
        return name

    def rule_for(self, name: str, task: Task) -> Rule:
        """The rule of the task of this name, not yet fitted."""
        if options := self.tasks.get(name):
            return self.rule_with(options, task)
        return self.plain_rule(getattr(self, RULE_KEYS[task.kind]), task)

    def overridden(self, other: "Decisions", tasks: Mapping[str, Task]) -> "Decisions":
        """With the keys that `other` spells out. Its rule for a kind wins over these ones' for a task."""
        changed = {key: getattr(other, key) for key in other.model_fields_set}
        kept = {name: rule for name, rule in self.tasks.items() if RULE_KEYS[tasks[name].kind] not in changed}
        return self.model_copy(update=changed | {"tasks": kept | other.tasks})

    def plain_rule(self, name: str, task: Task) -> Rule:
        """The rule of this name with its default options, not yet fitted."""
        return self.rule_with(RULES[name].options_type()(rule=name), task)

    def rule_with(self, options: RuleOptions, task: Task) -> Rule:
        """The rule that these options name, not yet fitted."""
        rule_type = RULES[options.rule]
        if task.kind == "checklist" and rule_type.on_checklists:
            rule_type = rule_type.on_checklists
        return rule_type(task, self, options)


def plain_rules(task_kind: str) -> list[str]:
    """The names of the rules that answer this kind of task with no further key."""

    def needs_options(rule: type[Rule]) -> bool:
        fields = rule.options_type().model_fields
        return any(field.is_required() for key, field in fields.items() if key != "rule")

    return [name for name, rule in RULES.items() if task_kind in rule.task_kinds and not needs_options(rule)]
