"""A study's systems, built from its grid and from its key `systems`."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from riskfold.core.codebook import Codebook
from riskfold.core.recipes import Training
from riskfold.study.config import Study
from riskfold.systems.base import System
from riskfold.systems.registry import build_system, read_entry


class Expanded(NamedTuple):
    """A system, with the config key that gives it and its row in a table of backbones by mixes."""

    key: str
    system: System
    row: str


def expand(study: Study, codebook: Codebook) -> Iterator[Expanded]:
    for index, grid in enumerate(study.grid):
        variants = [("", Training()), *grid.variants.items()]
        for backbone, mix, (variant, settings) in product(grid.backbones, grid.mixes, variants):
            usual_seed = study.training.overridden(study.mixes[mix].training, settings).seed
            for seed, share in product(grid.seeds or [usual_seed], sorted({1, *grid.user_shares})):
                # The usual seed adds nothing to the name, so listing more seeds renames no system.
                suffix = [part for part in (variant, "" if seed == usual_seed else f"seed{seed}") if part]
                training = settings.model_dump(exclude_unset=True) | {"seed": seed}
                keys = {"kind": grid.kind, "backbone": backbone, "mix": mix, "training": training}
                if share < 1:
                    suffix.append(f"share{share:g}")
                entry = read_entry(keys | {"user_share": share})
                system = build_system("_".join([backbone, mix, *suffix]), entry, study, codebook)
                yield Expanded(f"grid.{index}", system, " ".join([backbone, *suffix]))
    for name, entry in study.systems.items():
        system = build_system(name, entry, study, codebook)
        yield Expanded(f"systems.{name}", system, system.row)
