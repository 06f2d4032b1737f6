import errno
import pickle
import weakref
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import reference
import torch
import torch.distributed as dist
from checkpoint_faults import DAMAGES, change_bytes, disk_error, full_disk
from fast_path_faults import FaultyFullTraining
from torch.distributed.checkpoint import FileSystemReader, filesystem
from torch.multiprocessing import ProcessRaisedException, start_processes
from transformers import get_cosine_schedule_with_warmup

from riskfold.core.recipes import Training
from riskfold.core.storage import FORMAT_VERSION, digest
from riskfold.llm.sharding import full
from riskfold.llm.sharding.checkpoints import ShardedCheckpoint
from riskfold.llm.sharding.full import FullTraining
from riskfold.llm.training import plan_steps

pytestmark = pytest.mark.xdist_group("forkserver")


@pytest.fixture(scope="module")
def cup(cup):
    return reference.brief(cup)


# 15 examples: the last step of each epoch has one, so that one process has none.
RECIPE = Training(
    examples_per_step=7, learning_rate=1e-3, warmup_share=0, max_grad_norm=1.0, weight_decay=0.1
)


@pytest.fixture(autouse=True)
def import_once(request, monkeypatch):
    """On a CPU, the processes are forks of one that has done the imports."""
    if not request.node.get_closest_marker("gpu"):
        reference.forkserver()
        monkeypatch.setattr(full, "spawn", partial(start_processes, start_method="forkserver"))


def weights(model):
    """Those of its text model."""
    text_model = torch.nn.ModuleList([model.get_decoder(), model.get_output_embeddings()])
    return torch.cat([weight.detach().flatten() for weight in text_model.parameters()])


def fine_tune(folder, examples, output, checkpoint=None, processes=2, run=FullTraining, **changes):
    settings = reference.settings(token_budget=600, **changes)
    job = run(folder, settings, RECIPE, examples, processes, output, output.with_suffix(".csv"), checkpoint)
    return job.run(), weights(reference.stock_model(output)), pd.read_csv(job.loss_log)


def in_one_plain_process(folder, examples):
    model, steps, losses = reference.stock_model(folder), plan_steps(examples, 2, 7, RECIPE.seed), []
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-3, weight_decay=0.1)
    schedule = get_cosine_schedule_with_warmup(optimiser, 0, len(steps))
    for step in steps:
        loss = reference.accumulate(model, step)
        losses.append([loss, torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).item()])
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
    return weights(model), losses


@pytest.mark.parametrize("architecture", ["qwen2", "tied", "gemma4"])
def test_two_processes_with_half_the_weights_each_equal_one(tiny_model, tmp_path, cup, architecture):
    folder = tiny_model(architecture)
    examples, start = reference.examples(folder, cup), weights(reference.stock_model(folder))
    reports, ours, log = fine_tune(folder, examples, tmp_path / "model")
    expected, losses = in_one_plain_process(folder, examples)
    assert [report["weights_held"] for report in reports] == [len(start) / 2] * 2
    assert log[["loss", "gradient_norm"]].to_numpy().tolist() == [
        pytest.approx(row, rel=1e-4) for row in losses
    ]
    error = ((ours - expected).norm() / (expected - start).norm()).item()
    print(f"error, as a share of the update: {error:.1e}")
    assert error < 1e-3


def test_a_sharded_run_resumes_to_the_same_weights(tiny_model, tmp_path, cup):
    folder, checkpoint = tiny_model(), tmp_path / "checkpoints/fold0.pt"
    examples = reference.examples(folder, cup)
    unbroken = fine_tune(folder, examples, tmp_path / "unbroken")[1]

    # An answer beyond its example ends the run in its third step, which is that example's first.
    third = examples.index(plan_steps(examples, 2, 7, RECIPE.seed)[2][0])
    broken = [*examples[:third], replace(examples[third], answers=[10**6]), *examples[third + 1 :]]
    with pytest.raises(ProcessRaisedException):
        fine_tune(folder, broken, tmp_path / "broken", (checkpoint, "digest", 0))
    index, shards = sorted(checkpoint.parent.iterdir())
    assert index == checkpoint
    assert {path.name[:4] for path in shards.glob("*.distcp")} == {"__0_", "__1_"}

    # The second process's next shard is on a full disk.
    stamp = {"format_version": FORMAT_VERSION, "digest": digest(["digest", 2])}
    following = checkpoint.with_name(f"fold0.pt.{digest([stamp, 3])}")
    following.mkdir()
    (following / "__1_0.distcp").symlink_to("/dev/full")
    with pytest.raises(ProcessRaisedException) as failure:
        fine_tune(folder, examples, tmp_path / "full", (checkpoint, "digest", 0))
    assert disk_error(failure.value) == errno.ENOSPC
    assert sorted(checkpoint.parent.iterdir()) == [index, shards]

    reports, resumed, log = fine_tune(folder, examples, tmp_path / "resumed", (checkpoint, "digest", 0))
    assert reports[0]["earlier_seconds"] > 0
    assert list(log["step"]) == [1, 2, 3, 4, 5, 6]
    assert torch.equal(resumed, unbroken)

    (shard,) = checkpoint.parent.glob("*/__1_0.distcp")
    change_bytes(shard)
    reports, anew, _ = fine_tune(folder, examples, tmp_path / "anew", (checkpoint, "digest", 3600))
    assert reports[0]["earlier_seconds"] == 0
    assert torch.equal(anew, unbroken)


@pytest.mark.parametrize("fault", ["scale", "exception"])
def test_after_a_fault_in_a_fast_path_all_processes_take_the_stock_one(tiny_model, tmp_path, cup, fault):
    examples = reference.examples(tiny_model(), cup)[:4]
    reports, ours, _ = fine_tune(
        tiny_model(), examples, tmp_path / "model", run=partial(FaultyFullTraining, fault=fault)
    )
    assert all(report["fast_paths"]["problem"] for report in reports)
    assert torch.equal(ours, fine_tune(tiny_model(), examples, tmp_path / "stock", fast_paths=False)[1])


def test_a_trial_checkpoint_is_read_back_and_changes_nothing(tiny_model, tmp_path, cup):
    examples, trial = reference.examples(tiny_model(), cup)[:4], (tmp_path / "fold0.pt", "digest", 0, True)
    tried = fine_tune(tiny_model(), examples, tmp_path / "tried", trial)[1]
    assert list(tmp_path.glob("fold0.pt.*/*.distcp"))
    assert torch.equal(tried, fine_tune(tiny_model(), examples, tmp_path / "plain")[1])


@pytest.mark.gpu
def test_a_process_on_each_gpu_equals_one_on_the_cpu(tiny_model, tmp_path, cup):
    folder, processes = tiny_model(), min(2, torch.cuda.device_count())
    examples, start = reference.examples(folder, cup), weights(reference.stock_model(folder))
    options = {"checkpoint": (tmp_path / "fold0.pt", "digest", 0), "processes": processes, "device": "cuda"}
    ours = fine_tune(folder, examples, tmp_path / "model", **options)[1]
    reports, resumed, _ = fine_tune(folder, examples, tmp_path / "resumed", **options)
    assert reports[0]["earlier_seconds"] > 0
    assert torch.equal(resumed, ours)
    expected = in_one_plain_process(folder, examples)[0]
    error = ((ours - expected).norm() / (expected - start).norm()).item()
    print(f"error, as a share of the update: {error:.1e}")
    assert error < 1e-2


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """The checkpoint of a group of one process, and a function that saves it again."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    model = torch.nn.Linear(100, 100)
    checkpoint = ShardedCheckpoint(model, tmp_path / "fold0.pt", "digest", 0)

    def save(**more):
        state = {"weights": model.state_dict(), "optimiser": {"state": {}}, "random": 0, "cuda_random": None}
        checkpoint.save_if_due(lambda: state | more)

    try:
        save()
        assert torch.equal(checkpoint.load()["weights"]["weight"], model.weight)
        yield checkpoint, save
    finally:
        dist.destroy_process_group()


def test_a_checkpoint_holds_few_host_copies_at_a_time(saved, monkeypatch):
    """torch copies only a GPU's tensors, so here its loader is made to copy these."""
    alive, counts, load = weakref.WeakSet(), [], filesystem._SerialCpuLoader.values

    def copying(loader):
        for tensor, item in load(loader):
            alive.add(copy := tensor.clone())
            counts.append(len(alive))
            yield copy, item

    monkeypatch.setattr(filesystem._SerialCpuLoader, "values", copying)
    saved[1](weights={f"weight{number}": torch.ones(9) for number in range(50)})
    assert len(counts) == 50
    assert max(counts) <= 2


def test_shards_that_cannot_be_read_for_now_are_not_given_up(saved, monkeypatch):
    def forbidden(*_):
        raise PermissionError

    monkeypatch.setattr(FileSystemReader, "read_data", forbidden)
    with pytest.raises(PermissionError):
        saved[0].load()


@pytest.mark.parametrize("damage", [*DAMAGES, Path.unlink])
@pytest.mark.parametrize("pattern", ["*/__0_0.distcp", "*/.metadata"])
def test_a_damaged_shard_is_named_and_nothing_is_unpickled(
    saved, tmp_path, monkeypatch, caplog, pattern, damage
):
    (path,) = tmp_path.glob(pattern)
    damage(path)
    unpickled = []
    monkeypatch.setattr(pickle, "load", unpickled.append)
    assert saved[0].load() is None
    assert f"{path} is missing or damaged" in caplog.text
    assert not unpickled


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_index_of_shards_is_named(saved, caplog, damage):
    checkpoint, _ = saved
    damage(checkpoint.path)
    assert checkpoint.load() is None
    assert f"{checkpoint.path} is damaged" in caplog.text


@pytest.mark.parametrize("room", [20_000, 100_000], ids=["in a shard", "in the index"])
def test_a_full_disk_leaves_the_earlier_shards(saved, tmp_path, room):
    checkpoint, save = saved
    before = set(tmp_path.rglob("*"))
    with full_disk(room), pytest.raises((OSError, RuntimeError)) as failure:
        save(records=torch.rand(100_000))
    assert disk_error(failure.value) == errno.EFBIG
    assert set(tmp_path.rglob("*")) == before
    assert "records" not in checkpoint.load()
