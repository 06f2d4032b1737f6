"""What a paper's methods say of a system."""

from riskfold.systems.base import System


def summary(system: System, script_tokens: bool) -> str:
    return system.summary(script_tokens)


def settings_of(system: System) -> dict[str, str]:
    settings = system.reported_settings().items()
    return {name: f"{value:g}" if isinstance(value, float) else str(value) for name, value in settings}
