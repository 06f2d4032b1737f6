"""A final system is loaded from a bundle or from a results folder."""

from collections.abc import Mapping
from pathlib import Path

from riskfold.predict.bundle import Bundle, is_bundle
from riskfold.predict.final_system import FinalSystem


def load_final_system(folder: Path, moved_models: Mapping[str, Path]) -> FinalSystem:
    if is_bundle(folder):
        return Bundle.load(folder, moved_models)
    # Only a results folder needs the code that plans and runs a study.
    from riskfold.run.final_system import StoredFinalSystem

    return StoredFinalSystem.load(folder, moved_models)
