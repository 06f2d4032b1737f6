"""Full fine-tuning, in several processes of one machine that each hold a share of the model."""

import json
import logging
import os
import resource
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor
from torch.multiprocessing import ProcessExitedException, ProcessRaisedException, spawn

from riskfold.core import recipes
from riskfold.core.errors import Refusal
from riskfold.core.storage import write_text
from riskfold.llm.chat import Example
from riskfold.llm.fast.choice import FastPaths, describe_error, may_be_their_fault
from riskfold.llm.fast.trials import training_trial
from riskfold.llm.gpus import pick_device, refuse_bfloat16_before_ampere
from riskfold.llm.loading import load_config
from riskfold.llm.progress import start_logging
from riskfold.llm.sharding.checkpoints import ShardedCheckpoint, disk_error_behind
from riskfold.llm.sharding.shards import across_processes, load_shard, save_whole
from riskfold.llm.training import LanguageRun, Outcome, loss_share, passes, write_losses

log = logging.getLogger(__name__)

# The others wait this long for one that reads or writes hundreds of gigabytes.
PATIENCE = timedelta(hours=2)
OUT_OF_MEMORY = (
    "Full fine-tuning does not fit in GPU memory: it needs about 16 bytes a weight, over all processes. "
    "Raise the system's processes, or lower the backbone's token_budget."
)


class _FastPathFault(Exception):
    """A fault that ends all processes. They wait for each other in every pass, so none can switch alone."""


@contextmanager
def _blaming(fast_paths: FastPaths) -> Iterator[None]:
    were_on = fast_paths.are_on
    try:
        yield
    except Exception as error:
        if were_on and may_be_their_fault(error):
            raise _FastPathFault(describe_error(error)) from error
        raise
    if fast_paths.problem:
        raise _FastPathFault(fast_paths.problem)


@dataclass(frozen=True)
class FullTraining:
    """One run of full fine-tuning, as it is handed to each of its processes."""

    model: Path
    settings: recipes.BackboneSettings
    training: recipes.Training
    examples: Sequence[Example]
    processes: int
    output: Path
    loss_log: Path
    # The arguments of a Checkpoint.
    checkpoint: tuple[Path, str, float, bool] | None = None

    def run(self) -> list[dict[str, Any]]:
        """Train, and return each process's report."""
        device = pick_device(self.settings)
        refuse_bfloat16_before_ampere(load_config(self.model), self.settings)
        if device.type == "cuda" and (gpus := torch.cuda.device_count()) < self.processes:
            raise Refusal(
                f"processes: {self.processes} processes need as many GPUs, and this job sees {gpus}."
            )
        threads = max(1, torch.get_num_threads() // self.processes)
        with TemporaryDirectory() as name:
            meeting = Path(name)
            try:
                spawn(self._in_process, (device.type, threads, meeting), nprocs=self.processes)
            except (ProcessRaisedException, ProcessExitedException) as error:
                if (refusal := meeting / "refusal").exists():
                    raise Refusal(refusal.read_text()) from None
                if (disk_error := meeting / "disk_error").exists():
                    raise error from OSError(*json.loads(disk_error.read_text()))
                fault = meeting / f"fast_path_fault{error.error_index}"
                if isinstance(error, ProcessRaisedException) and fault.exists():
                    return self._run_stock(fault.read_text())
                raise
            return [json.loads((meeting / f"report{rank}").read_text()) for rank in range(self.processes)]

    def _run_stock(self, problem: str) -> list[dict[str, Any]]:
        log.warning("The fast paths %s. Starting again with stock transformers, which is slower.", problem)
        reports = replace(self, settings=self.settings.model_copy(update={"fast_paths": False})).run()
        for report in reports:
            report["fast_paths"]["problem"] = problem
        return reports

    def _in_process(self, rank: int, device_type: str, threads: int, meeting: Path) -> None:
        start_logging()
        logging.getLogger("riskfold").setLevel(logging.WARNING if rank else logging.INFO)
        torch.set_num_threads(threads)
        device = torch.device("cuda", rank) if device_type == "cuda" else torch.device("cpu")
        if device_type == "cuda":
            torch.cuda.set_device(device)
            # What it sets for the GPU holds for one process only.
            pick_device(self.settings)
        # All processes are on this machine, so none need listen on its network.
        for library in ("GLOO", "NCCL"):
            os.environ.setdefault(f"{library}_SOCKET_IFNAME", "lo")
        dist.init_process_group(
            "nccl" if device_type == "cuda" else "gloo",
            store=dist.FileStore(str(meeting / "store"), self.processes),
            rank=rank,
            world_size=self.processes,
            timeout=PATIENCE,
        )
        try:
            (meeting / f"report{rank}").write_text(json.dumps(self._train(device)))
        except (Refusal, torch.OutOfMemoryError) as error:
            write_text(meeting / "refusal", str(error) if isinstance(error, Refusal) else OUT_OF_MEMORY)
            raise
        except _FastPathFault as fault:
            write_text(meeting / f"fast_path_fault{rank}", str(fault))
            raise
        except Exception as error:
            # Only its text would reach the first process.
            if cause := disk_error_behind(error):
                write_text(meeting / "disk_error", json.dumps([cause.errno, cause.strerror]))
            raise
        dist.barrier()
        dist.destroy_process_group()

    def _train(self, device: torch.device) -> dict[str, Any]:
        backbone = load_shard(self.model, self.settings, device)
        torch.manual_seed(self.training.seed + dist.get_rank())
        backbone.start_training()
        if backbone.uses_prefix_tree and (trial := training_trial(backbone, self.examples)):
            with _blaming(backbone.fast_paths):
                backbone.fast_paths.compare("training", *trial)
        checkpoint = ShardedCheckpoint(backbone.model, *self.checkpoint) if self.checkpoint else None
        steps = _ShardedRun(backbone, self.examples, self.training).train(checkpoint)
        if dist.get_rank() == 0:
            write_losses(self.loss_log, steps)
        else:
            deque(steps, maxlen=0)
        save_whole(backbone, self.model, self.output)
        return {
            "weights_held": sum(weight.to_local().numel() for weight in backbone.model.parameters()),
            "fast_paths": backbone.fast_paths.record(),
            "earlier_seconds": checkpoint.earlier_seconds if checkpoint else 0.0,
            "peak_memory_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
            "peak_gpu_memory_bytes": torch.cuda.max_memory_allocated() if device.type == "cuda" else None,
        }


class _ShardedRun(LanguageRun):
    """Every process takes its share of each step's examples."""

    _foreach = False

    def _gradients(self, step: Sequence[Example]) -> float:
        count, total = dist.get_world_size(), 0.0
        shares = [passes(self._backbone, step[rank::count]) for rank in range(count)]
        groups = shares[dist.get_rank()]
        # Each pass gathers weights from all processes, so one that has no examples left makes an idle pass.
        for index in range(max(map(len, shares))):
            group, weight = (groups[index], 1) if index < len(groups) else (step[:1], 0)
            loss = weight * loss_share(self._backbone, group, step, self._settings.loss_mean)
            # FSDP averages gradients, and these shares must add up.
            (loss * count).backward()
            total += loss.item()
        return across_processes(total, dist.ReduceOp.SUM)

    def _guarded(self, step: Callable[[], Outcome]) -> Outcome:
        with _blaming(self._backbone.fast_paths):
            return step()

    def _clip(self) -> torch.Tensor:
        norm = super()._clip()
        return norm.full_tensor() if isinstance(norm, DTensor) else norm
