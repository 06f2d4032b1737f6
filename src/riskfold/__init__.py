"""Explainable suicide-risk models for social-media posts. Research software, not a clinical tool."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.3.0"
__all__ = ["Predictor", "Refusal", "Results", "load_results"]

if TYPE_CHECKING:
    from riskfold.api.predictor import Predictor
    from riskfold.api.results import Results, load_results
    from riskfold.core.errors import Refusal
else:
    # Every command and job imports this package, so these load only when they are asked for.
    _MODULES = {
        "Predictor": "api.predictor",
        "Refusal": "core.errors",
        "Results": "api.results",
        "load_results": "api.results",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'riskfold' has no attribute {name!r}")
        return getattr(import_module(f"riskfold.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
