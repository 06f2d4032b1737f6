"""Copying the template of a study folder from the installed package."""

import json
import shutil
from collections.abc import Mapping
from importlib.metadata import distribution
from pathlib import Path

from riskfold import __version__
from riskfold.core.errors import Refusal, refuse_if_any

PACKAGE = Path(__file__).parents[2]
# A wheel carries these (see pyproject.toml); in a checkout they lie at its root.
TEMPLATE = PACKAGE / "template" if (PACKAGE / "template").is_dir() else PACKAGE.parents[1]
CONTENTS = ("Snakefile", "config.yaml", "workflow", "profiles", "envs")
IGNORED = (
    "# Posts, and all that is computed from them.\n/data/\n/results/\n/predicted.*\n*.replies/\n.snakemake/\n"
)


def init_study(folder: Path, drafted: Mapping[str, str] | None = None) -> None:
    """Copy the template. `drafted` has the text of further or replacing files, by name."""
    drafted = drafted or {}
    names = dict.fromkeys([*CONTENTS, "slurm", *drafted])
    taken = [name for name in names if (folder / name).exists() or (folder / name).is_symlink()]
    # Lines are added to a plain .gitignore. Through a link, they would end up in some other file.
    if (folder / ".gitignore").is_symlink() or (folder / ".gitignore").is_dir():
        taken.append(".gitignore, which is not a plain file")
    refuse_if_any(f"Nothing was written, because {folder} already holds", taken)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in CONTENTS:
            (shutil.copytree if (TEMPLATE / name).is_dir() else shutil.copyfile)(
                TEMPLATE / name, folder / name
            )
        for name, text in drafted.items():
            (folder / name).write_text(text, encoding="utf-8")
        # `--profile slurm` does not look in profiles/.
        (folder / "slurm").symlink_to("profiles/slurm")
        with (folder / ".gitignore").open("a") as file:
            file.write(f"\n{IGNORED}" if file.tell() else IGNORED)
        environment = folder / "envs/riskfold.yaml"
        environment.write_text(environment.read_text().replace("-e ../..", json.dumps(_own_requirement())))
    except OSError as error:
        raise Refusal(f"Cannot write to {folder}: {error}") from None


def _own_requirement() -> str:
    """Return the pip requirement that installs this same riskfold, from its recorded origin (PEP 610)."""
    origin = json.loads(distribution("riskfold").read_text("direct_url.json") or "{}")
    if vcs := origin.get("vcs_info"):
        return f"riskfold @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    return f"riskfold @ {origin['url']}" if origin else f"riskfold=={__version__}"
