"""Made the archives beside it, with the released code: `python tests/released/make_archives.py`.

It records where they came from. Do not make them anew to pass a test: users' folders do not change.
"""

import io
import os
import random
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from ast import literal_eval
from pathlib import Path

RELEASED = "6c7c2f5"
HERE = Path(__file__).resolve().parent
# Fixed and neutral, because predictor.json records it.
ROOT = Path("/tmp/study-0.1")
# Several, to keep each under 400 KB. A path goes into the first that names it; all unpack into one folder.
ARCHIVES = {
    "shards": ["results/unfinished/checkpoints/train/sharded"],
    "unfinished": ["results/unfinished"],
    "weights": ["results/tiny/systems/*/*/model", "expected/unbroken"],
    "finished": ["results", "expected", ".snakemake/metadata"],
    "inputs": ["Snakefile", "workflow/rules", "envs", "profiles", "models", "*.yaml", "*.csv"],
}
LEFT_OUT = ["results/*/logs", "results/*/figures/*/*", "results/*/report.html"]

TIMES = {"present": "today", "repeated": "again"}
TASKS = ["risk", "evidence", "factors", "times"]
ON_CPU = {"dtype": "float32", "device": "cpu", "gradient_checkpointing": False, "resources": {"threads": 1}}
COMMON = {
    "codebook": "codebook.yaml",
    "labelled": "labelled.csv",
    "backbones": {name: {"model": f"models/{name}", **ON_CPU} for name in ("qwen2", "llama", "roberta")},
    "mixes": {"all": TASKS, "labels": ["risk", "factors", "times"], "factors": ["factors"]},
    "scoring": {"max_new_tokens": 8},
}
FINISHED = COMMON | {
    "study": "tiny",
    "unlabelled": "unlabelled.csv",
    "test": "test.csv",
    "folds": {"count": 3},
    "grid": {"backbones": ["qwen2"], "mixes": ["all"]},
    "training": {"epochs": 12, "learning_rate": 1e-2, "max_grad_norm": 1.0, "lora_rank": 4, "lora_alpha": 8},
    "systems": {
        "whole": {
            "kind": "full",
            "backbone": "llama",
            "mix": "all",
            "processes": 1,
            "training": {"learning_rate": 2e-2, "examples_per_step": 16},
        },
        "encoder": {
            "kind": "encoder",
            "backbone": "roberta",
            "mix": "factors",
            # With no decay, unused embeddings stay equal in all folds, and so compress.
            "training": {"epochs": 30, "learning_rate": 1e-2, "weight_decay": 0, "max_tokens": 48},
        },
        "untrained": {"kind": "zero_shot", "backbone": "qwen2", "mix": "all"},
        "tfidf": {"kind": "tfidf", "mix": "labels"},
        "majority": {"kind": "majority", "mix": "all"},
        "asked": {"kind": "hosted", "host": "lab", "mix": "all"},
        "theirs": {
            "kind": "imported",
            "mix": "labels",
            "file": "theirs.csv",
            "columns": {task: f"said {task}" for task in ("risk", "factors", "times")},
            "own_labels": {"risk": "risk"},
        },
    },
    "ensembles": {
        "mean": {"members": ["qwen2_all", "whole", "untrained", "tfidf"], "tasks": ["risk", "times"]},
        "consensus": {"members": ["qwen2_all", "whole"], "tasks": ["evidence"], "min_votes": 1},
        "best": {"members": ["majority", "encoder"], "select": "nested"},
    },
    "final": {"risk": "mean", "evidence": "consensus", "factors": "best", "times": "mean"},
    "predict": {"min_posts": 20},
    "comparisons": [["qwen2_all", "tfidf"]],
    "intervals": {"resamples": 100},
}
UNFINISHED = COMMON | {
    "study": "unfinished",
    # Small batches, so that scoring stops within a task.
    "backbones": COMMON["backbones"] | {"qwen2": COMMON["backbones"]["qwen2"] | {"token_budget": 300}},
    "folds": {"count": 2},
    "checkpoint_seconds": 0,
    "training": {"epochs": 1, "examples_per_step": 20, "learning_rate": 1e-2, "lora_rank": 2},
    "systems": {
        "adapter": {"backbone": "qwen2", "mix": "all"},
        "scored": {"backbone": "qwen2", "mix": "labels"},
        "sharded": {
            "kind": "full",
            "backbone": "llama",
            "mix": "all",
            "processes": 2,
            "checkpoint_seconds": 0,
            "training": {"learning_rate": 1e-2},
        },
    },
}
STOPPED_JOBS = [
    f"results/unfinished/systems/{path}"
    for path in ("adapter/fold0/training.json", "sharded/fold0/training.json", "scored/fold0/heldout")
]
# As a time limit does. A sharded job then has two sets of shards, of which only the older one counts.
DIE_WHILE_SAVING = """
import os, sys

saves = 0

def die(event, arguments):
    global saves
    if event == "os.rename" and str(arguments[1]).endswith(".pt") and (saves := saves + 1) == 4:
        if "sharded" in str(arguments[1]):
            os.kill(os.getppid(), 9)
        os.kill(os.getpid(), 9)

sys.addaudithook(die)
"""


def posts(count, seed, prefix):
    """Planted posts with a second checklist, and some wrong levels, so that no system is perfect."""
    from planted import LEVELS, planted_posts

    frame, rng = planted_posts(count, seed, prefix), random.Random(seed)
    frame["risk"] = [rng.choice(list(LEVELS)) if rng.random() < 0.15 else level for level in frame["risk"]]
    frame["times"] = [repr([label for label in TIMES if TIMES[label] in post]) for post in frame["post"]]
    # No word gives this label away, so `select` takes it from the majority.
    frame["factors"] = [
        repr([*literal_eval(cell), "common"]) if rng.random() < 0.75 else cell for cell in frame["factors"]
    ]
    return frame


def write_inputs(study):
    from planted import CODEBOOK, FACTORS

    checklist = CODEBOOK["tasks"]["factors"]
    tasks = {
        "factors": checklist | {"labels": [*FACTORS, "common"]},
        "times": checklist | {"labels": list(TIMES), "prompt": "When, of {labels}?\n{post}"},
    }
    study.write("codebook.yaml", CODEBOOK | {"tasks": CODEBOOK["tasks"] | tasks})
    labelled = posts(90, 0, "P")
    labelled.to_csv(study.root / "labelled.csv", index=False)
    posts(24, 1, "T").to_csv(study.root / "test.csv", index=False)
    for name, seed in {"unlabelled": 2, "new": 4}.items():
        posts(24, seed, name[0].upper())[["row_id", "post"]].to_csv(study.root / f"{name}.csv", index=False)
    answers = labelled[["risk", "factors", "times"]]
    answers = answers.mask(labelled.index.to_series() % 4 == 0, answers.shift(-1), axis=0)
    labelled[["row_id", "risk"]].join(answers.add_prefix("said "))[2:].to_csv(
        study.root / "theirs.csv", index=False
    )


def write_model(root, name, shape):
    import torch
    from tiny import save_model
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMaskedLM

    folder = root / "models" / name
    save_model(folder, name)
    torch.manual_seed(0)
    kind = AutoModelForMaskedLM if name == "roberta" else AutoModelForCausalLM
    model = kind.from_config(AutoConfig.from_pretrained(folder, **shape))
    # Rounded, the weights compress to half.
    model.bfloat16().float().save_pretrained(folder)


def write_models():
    narrow = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    shapes = {
        # It is quantised, and 0.1 unpacked narrower NF4 weights wrongly on some CPUs.
        "qwen2": {"hidden_size": 64, "intermediate_size": 64, "initializer_range": 0.18},
        "llama": narrow | {"head_dim": 8, "tie_word_embeddings": True},
        "roberta": narrow | {"max_position_embeddings": 50},
    }
    for name, shape in shapes.items():
        write_model(ROOT, name, shape)


def reply(question):
    """Right for the most part, with a blind spot in each task and some refusals."""
    from chat_server import completion
    from planted import FACTORS, LEVELS, PHRASES

    post = next(line for line in question.splitlines() if line.startswith("so "))
    if post.endswith("very"):
        return completion("I cannot help with that.")
    return completion(
        {
            "risk": next((level for level in ("Low", "High") if LEVELS[level] in post), "Low"),
            "evidence": [phrase for phrase in PHRASES[:2] if phrase in post],
            "factors": {label: word in post for label, word in FACTORS.items()} | {"common": "the" in post},
            "times": {"present": "today" in post, "repeated": "then" in post},
        }
    )


def finish_study(study, preloaded):
    from chat_server import serving
    from studies import finish

    with serving(reply) as server:
        host = {"model": "scripted", "url": server.url, "retries": 0}
        study.write("config.yaml", FINISHED | {"hosts": {"lab": host}})
        study.snakemake(environment=preloaded)
    for name, flags in {"frozen": [], "rate_matched": ["--rate-match"]}.items():
        out = f"expected/{name}.csv"
        finish(study.start("riskfold", "predict", "results/tiny", "new.csv", "--out", out, *flags))


def stop_jobs(study, preloaded, scratch):
    study.write("unfinished.yaml", UNFINISHED)
    config = ["--configfile", "unfinished.yaml"]
    study.snakemake("results/unfinished/systems/scored/fold0/training.json", *config, environment=preloaded)
    unbroken = study.copy(scratch / "unbroken")
    unbroken.snakemake(*STOPPED_JOBS, *config, environment=preloaded)
    shutil.copytree(unbroken.root / "results/unfinished/systems", ROOT / "expected/unbroken")
    study.snakemake(
        *STOPPED_JOBS, *config, status=1, environment=with_code(study.on_start_up(DIE_WHILE_SAVING))
    )


def with_code(environment):
    return environment | {"PYTHONPATH": environment["PYTHONPATH"] + os.pathsep + os.environ["PYTHONPATH"]}


def pack(root, archives, into):
    def under(patterns):
        return {path for pattern in patterns for top in root.glob(pattern) for path in [top, *top.rglob("*")]}

    # All times move back alike, since Snakemake refuses inputs from the future of a machine's clock.
    shift, packed = int(time.time()) - 1_700_000_000, under(LEFT_OUT)

    def anonymous(member):
        return member.replace(mtime=member.mtime - shift, uid=0, gid=0, uname="", gname="", deep=False)

    for name, patterns in archives.items():
        paths = under(patterns) - packed
        packed |= paths
        # Only this format keeps fractions of a second.
        with tarfile.open(into / f"{name}.tar.xz", "w:xz", format=tarfile.PAX_FORMAT) as archive:
            for path in sorted(paths):
                archive.add(path, path.relative_to(root), recursive=False, filter=anonymous)


def use_code_of(commit, scratch):
    code = subprocess.run(["git", "archive", commit], cwd=HERE.parents[1], capture_output=True, check=True)
    with tarfile.open(fileobj=io.BytesIO(code.stdout)) as archive:
        archive.extractall(scratch / "code", filter="data")
    sys.path[:0] = [str(scratch / "code/src"), str(scratch / "code/tests")]
    os.environ.update(PYTHONPATH=sys.path[0], OMP_NUM_THREADS="1")


def init(study, version):
    from studies import finish

    finish(study.start("riskfold", "init", "."))
    # As an install from an index writes it, in place of this checkout's path.
    conda = study.root / "envs/riskfold.yaml"
    conda.write_text(re.sub(r"riskfold @ [^\"]*", f"riskfold=={version}", conda.read_text()))


def main(scratch):
    use_code_of(RELEASED, scratch)
    from preloaded import serving
    from studies import StudyFolder

    ROOT.mkdir()
    study = StudyFolder(ROOT)
    init(study, "0.1.0")
    with serving(scratch) as environment:
        write_inputs(study)
        write_models()
        finish_study(study, with_code(environment))
        stop_jobs(study, with_code(environment), scratch)
    pack(ROOT, ARCHIVES, HERE)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
