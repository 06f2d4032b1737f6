"""`riskfold export`: a finished study's final system as a bundle."""

import errno
import json
import shutil
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from riskfold import __version__
from riskfold.core import storage
from riskfold.core.checksums import checksums, model_content
from riskfold.core.codebook import Columns
from riskfold.core.errors import Refusal
from riskfold.core.reading import MAJORITY
from riskfold.plan.plan import Plan
from riskfold.plan.stored_plans import finished_plan
from riskfold.predict.bundle import (
    BUNDLE_VERSION,
    GUIDE,
    MANIFEST,
    Bundle,
    is_bundle,
    model_folder,
    place_note,
)
from riskfold.run.final_system import StoredFinalSystem
from riskfold.run.int8_trial import Int8Trial, try_int8
from riskfold.store.folder import PLAN_KEY
from riskfold.store.reserved import is_reserved
from riskfold.store.result import trained_files
from riskfold.study.backbone_files import LocalModel
from riskfold.systems.base import System

# The keys of a study that decide a new post's answer. The others name files, or shape the report.
KEPT_KEYS = (
    "study", "notice", "preset", "backbones", "hosts", "mixes", "training", "scoring", "grid", "systems",
    "ensembles", "not_run", "final", "refit", "decisions", "predict",
)  # fmt: skip
PICKLES = (".bin", ".ckpt", ".joblib", ".pickle", ".pkl", ".pt", ".pth")
LEFT_OUT = "not in a bundle"
# In the files that peft and transformers write, these hold the path of a local backbone.
PATH_KEYS = ("base_model_name_or_path", "_name_or_path", "name_or_path")
MEMORISING = (
    "Trained weights can still memorise posts. Share the bundle only with those whom the data's terms allow."
)
GUIDE_TEXT = """\
# A riskfold bundle

This folder holds the final system of one study. **It is for research on sets of posts, and is not a clinical
tool:** decide nothing about a person by it. `model_card.md` gives its scores and limits, if the study had it.

```sh
riskfold predict THIS_FOLDER posts.csv --out predicted.csv
```

In Python: `riskfold.Predictor.load(THIS_FOLDER).predict(texts)`.

It holds no post, id, user name or pickle, and no backbone. **{memorising}**

`riskfold_bundle.json` has the settings, the fitted rules and a checksum of each file. Do not edit any file.
Exported by riskfold {version}.
"""


def export_bundle(
    results: Path, out: Path, moved_models: Mapping[str, Path], *, int8: bool = False
) -> list[str]:
    """Write the folder whole or not at all, and return what the user must know of it."""
    if is_bundle(results):
        raise Refusal(f"{results} is a bundle already. Copy it as any folder.")
    taken = Refusal(f"--out: {out} exists. Give a new or an empty folder.")
    if out.is_symlink() or (out.exists() and (not out.is_dir() or any(out.iterdir()))):
        raise taken
    if is_reserved(out, results):
        raise Refusal(f"--out: {out} is among riskfold's own files in {results}. Give another name.")
    final = StoredFinalSystem.load(results, moved_models)
    final.require_usable()
    place = out.resolve()
    scratch = place.with_name(f".{place.name}.{uuid.uuid4().hex}.part")
    try:
        scratch.mkdir(parents=True)
        notes = _write(final, scratch, try_int8(final) if int8 else None)
        Bundle.load(scratch, {})
        scratch.replace(place)
    except (PermissionError, NotADirectoryError) as error:
        raise Refusal(f"--out: cannot write {out}: {error.strerror}.") from None
    except OSError as error:
        # Such as by another export, which ended first.
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
            raise taken from None
        raise
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return [*notes, f"Wrote the bundle {out}. {MEMORISING}"]


def _write(final: StoredFinalSystem, root: Path, trial: Int8Trial | None) -> list[str]:
    plan, backbones, notes = final.plan, {}, []
    shared = _shared_plan(final)
    for system in final.systems:
        bases = final.base_models(system)
        for name, base in zip(system.backbones, bases, strict=True):
            backbones[name] = _refer_to(base, shared["study"]["backbones"][name])
        for fold in final.folds_of(system):
            folder = model_folder(root, system, fold)
            if system.traits.stores:
                _copy_trained(final, system, fold, root)
            elif system.traits.per_fold:
                system.export(final.workspace(system, fold, bases), final.tasks_of(system), folder)
    notes += [
        f"The local model {name} is not in the bundle. On another machine, add --model {name}=DIR."
        for name, known in backbones.items()
        if not known["commit"]
    ]
    fitted, of_int8 = final.fitted(), ""
    if trial:
        fitted["rules"] |= trial.rules
        fitted["combiners"] |= trial.combiners
        fitted["int8"] = trial.systems
        notes.append(of_int8 := "\n" + trial.describe())
    if card := _model_card(plan):
        (root / card.name).write_bytes(card.read_bytes() + of_int8.encode())
    elif plan.study.has_labels:
        notes.append("The study has no up-to-date model card. Run the workflow to its end to include one.")
    storage.write_text(root / GUIDE, GUIDE_TEXT.format(memorising=MEMORISING, version=__version__) + of_int8)
    storage.write_text(
        root / "codebook.yaml", yaml.safe_dump(shared["codebook"], sort_keys=False, allow_unicode=True)
    )
    typical = final.typical()
    storage.write_record(
        root / MANIFEST,
        final.fingerprint(),
        bundle_version=BUNDLE_VERSION,
        riskfold=__version__,
        **fitted,
        typical=typical and typical.model_dump(),
        backbones=backbones,
        plan=shared,
        files=checksums(filter(Path.is_file, root.rglob("*")), root),
    )
    return notes


def _refer_to(model: LocalModel, settings: dict[str, Any]) -> dict[str, str | None]:
    """Return a backbone's checksum and commit. The commit also becomes the revision in `settings`."""
    content = model_content(model.folder)
    with suppress(OSError):
        storage.write_text(place_note(content), str(model.folder.absolute()))
    if model.commit:
        settings["revision"] = model.commit
    return {"content": content, "commit": model.commit}


def _copy_trained(final: StoredFinalSystem, system: System, fold: int, root: Path) -> None:
    folder = final.plan.model_folder(system.name, fold)
    is_adapter = system.traits.stores == "adapter"
    for source in [folder / name for name in storage.ADAPTER_FILES] if is_adapter else trained_files(folder):
        if source.suffix in PICKLES:
            raise Refusal(f"{source} may be a pickle, which can run code. A bundle holds none.")
        target = root / source.relative_to(final.plan.folder.root)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
        if system.backbone and target.name.endswith("config.json"):
            keys = json.loads(target.read_bytes())
            if names := {key: _model_name(final, system.backbone) for key in PATH_KEYS if keys.get(key)}:
                storage.write_json(target, keys | names)


def _model_name(final: StoredFinalSystem, backbone: str) -> str:
    """Return a backbone's name on the hub, or the name of its folder."""
    model = final.plan.study.backbones[backbone].model
    # A folder that is switched off need not exist.
    is_local = backbone in final.local_models or model.startswith(("/", "~", "."))
    return (Path(model).name or backbone) if is_local else model


def _model_card(plan: Plan) -> Path | None:
    """Return the study's model card, if it describes this very final system."""
    with suppress(Refusal):
        scored = finished_plan(plan.folder.root)
        if scored.final_digest() == plan.final_digest() and scored.report_job().is_done():
            return plan.folder.model_card
    return None


def _shared_plan(final: StoredFinalSystem) -> dict[str, Any]:
    """Return the plan without what it says of files, machines and single posts."""
    plan = final.plan
    whole = plan.as_config()[PLAN_KEY]
    study = {key: value for key, value in whole["study"].items() if key in KEPT_KEYS}
    columns = {role: name for role, name in plan.study.data.columns.items() if role in Columns.model_fields}
    labelled = [LEFT_OUT] if plan.study.has_labels else []
    study |= {"codebook": "codebook.yaml", "labelled": labelled, "data": {"columns": columns}}
    if plan.study.transfer:
        study["transfer"] = LEFT_OUT
    study["tables"] = {"high_risk": plan.study.tables.high_risk}
    for name, keys in study.get("backbones", {}).items():
        keys["model"] = _model_name(final, name)
        keys.pop("resources", None)
    for name, keys in study.get("systems", {}).items():
        keys.pop("resources", None)
        if plan.lineup.all_systems[name].answer_files:
            study["systems"][name] = {"kind": keys["kind"], "mix": keys["mix"], "file": LEFT_OUT}
    for name in study.get("hosts", {}).keys() - {system.host for system in final.systems}:
        study["hosts"][name]["url"] = "http://localhost"
    codebook = whole["codebook"]
    if plan.codebook.reading.annotator:
        # A person's name. Without labels, any choice reads the same posts.
        codebook["reading"]["annotator"] = MAJORITY
    fold = {"rows": "", "training": {}, "heldout": ""}
    data: dict[str, Any] = {"labelled": "", "folds": [fold] * len(plan.folds), "remarks": plan.data.remarks}
    if plan.study.refit:
        data["refit"] = fold
    if plan.data.script_tokens:
        data["script_tokens"] = True
    return {"study": study, "codebook": codebook, "data": data}
