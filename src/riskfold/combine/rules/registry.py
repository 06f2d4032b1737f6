"""Every decision rule. A new rule is its module, and its line here."""

from riskfold.combine.rules.base import Rule
from riskfold.combine.rules.best_metric import BestMetric
from riskfold.combine.rules.costs import Costs
from riskfold.combine.rules.cutoffs import Half, RateMatched, Shrunk, Threshold
from riskfold.combine.rules.likeliest import Likeliest
from riskfold.combine.rules.max_missed import MaxMissed
from riskfold.combine.rules.rebalanced import Rebalanced
from riskfold.combine.rules.scored import Scored
from riskfold.combine.rules.votes import Votes

RULE_TYPES: list[type[Rule]] = [
    Likeliest,
    Rebalanced,
    Votes,
    Scored,
    Half,
    Threshold,
    RateMatched,
    Shrunk,
    BestMetric,
    MaxMissed,
    Costs,
]
RULES = {rule.name: rule for rule in RULE_TYPES}
