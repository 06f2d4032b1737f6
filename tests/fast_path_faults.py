"""Faults that tests plant in the fast paths."""

from dataclasses import dataclass, replace
from itertools import count

from riskfold.llm import decoding, packing
from riskfold.llm.fast import attention, flash, joined
from riskfold.llm.fast.attention import AttentionRule
from riskfold.llm.sharding.full import FullTraining


def crash(rule):
    raise RuntimeError("planted")


# Each changes the rule that a path attends by.
FAULTS = {
    "mask": lambda rule: replace(rule, window=16),
    "scale": lambda rule: replace(rule, scale=rule.scale * 1.5),
    "exception": crash,
}


def after(calls, fault):
    """The same fault, in a path that is sound for its first calls."""
    made = count()
    return lambda rule: rule if next(made) < calls else fault(rule)


def _in_last_argument(owner, name):
    def plant(set_attribute, fault):
        right = getattr(owner, name)
        set_attribute(owner, name, lambda *given: right(*given[:-1], fault(given[-1])))

    return plant


def _in_blockwise(set_attribute, fault):
    right = attention.attend_blockwise

    def attend(query, key, value, scale):
        rule = fault(AttentionRule(scale))
        if rule.window and rule.window < key.shape[2]:
            return attention.attend_causally(query, key, value, rule)
        return right(query, key, value, rule.scale)

    set_attribute(attention, "attend_blockwise", attend)


def _in_joined(set_attribute, fault):
    set_attribute(joined, "AttentionRule", lambda scale: fault(AttentionRule(scale)))


# Each takes a `setattr` and a fault.
PLANT = {
    "tree": _in_last_argument(packing, "attend_causally"),
    "blockwise": _in_blockwise,
    "flash": _in_last_argument(flash.FlashPass, "attend"),
    "padded batch": _in_last_argument(decoding._Append, "attend"),
    "joined": _in_joined,
    "merged": _in_joined,
}


@dataclass(frozen=True)
class FaultyFullTraining(FullTraining):
    """It plants the fault in each of its processes."""

    fault: str = ""

    def _train(self, device):
        PLANT["tree"](setattr, FAULTS[self.fault])
        return super()._train(device)
