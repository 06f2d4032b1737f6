"""The result of comparing the fast paths with stock transformers. Reading one needs no torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrialComparison:
    """The relative differences between the two paths, and the most that rounding explains."""

    differences: dict[str, float]
    tolerances: dict[str, float]
    seconds: float

    @property
    def passed(self) -> bool:
        return all(difference <= self.tolerances[name] for name, difference in self.differences.items())

    def agreement(self, work: str) -> str:
        return f"In {work}, the fast paths agree with stock transformers: {self}."

    def __str__(self) -> str:
        return ", ".join(
            f"{name} {difference:.2g} (allowed {self.tolerances[name]:.2g})"
            for name, difference in self.differences.items()
        )
