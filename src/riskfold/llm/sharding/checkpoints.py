"""The checkpoint of a model that is sharded over several processes."""

import hashlib
import logging
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.tensor import DTensor

from riskfold.core.storage import digest
from riskfold.llm.checkpoints import Checkpoint
from riskfold.llm.sharding.shards import across_processes

log = logging.getLogger(__name__)

MOMENTS = ("exp_avg", "exp_avg_sq")
NOT_DAMAGE = (PermissionError, MemoryError, torch.OutOfMemoryError, KeyboardInterrupt)
RANDOM_STATES = ("random", "cuda_random")


class ShardedCheckpoint(Checkpoint):
    """Weights and AdamW's moments in a folder of torch.distributed.checkpoint, and the rest in one file.

    The file is written last, and names the folder that is complete, with a checksum of each file in it.
    Every process calls every method.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        path: Path,
        made_from: str,
        seconds_between: float,
        is_trial: bool = False,
    ) -> None:
        super().__init__(path, digest([made_from, dist.get_world_size()]), seconds_between, is_trial)
        self._weights: dict[str, Any] = dict(model.named_parameters())
        self._generation = 0

    @property
    def _folder(self) -> Path:
        return self.path.with_name(f"{self.path.name}.{digest([self._stamp, self._generation])}")

    def save_if_due(self, state: Callable[[], dict[str, Any]]) -> None:
        if not across_processes(dist.get_rank() == 0 and self.is_due(), dist.ReduceOp.MAX):
            return
        self._generation += 1
        rest = state()
        moments = rest["optimiser"].pop("state")
        self._write_folder(_sharded_part(rest.pop("weights"), moments))
        names = _share_of(path.name for path in self._folder.iterdir())
        checksums = _from_each_process({name: _checksum(self._folder / name) for name in names})
        index = {
            "generation": self._generation,
            "checksums": {name: checksum for share in checksums for name, checksum in share.items()},
            "random": _from_each_process({key: rest.pop(key) for key in RANDOM_STATES}),
            "steps": {place: of_weight["step"] for place, of_weight in moments.items()},
            "rest": rest,
        }
        if dist.get_rank() == 0:
            try:
                self.save(index)
            except Exception:
                shutil.rmtree(self._folder, ignore_errors=True)
                raise
            self._remove_shards(keep=self._folder)
        dist.barrier()

    def _write_folder(self, tensors: dict[str, Any]) -> None:
        try:
            # The writer keeps a host copy of each tensor until its file closes: 393 GB at 32B weights.
            dcp.save(tensors, storage_writer=_ShardWriter(self._folder, single_file_per_rank=False))
        except dcp.CheckpointException as error:
            if dist.get_rank() == 0:
                shutil.rmtree(self._folder, ignore_errors=True)
            # The first process to fail ends the others.
            dist.barrier()
            cause, _ = next(iter(error.failures.values()))
            raise cause from None

    def load(self, *, mmap: bool = False) -> dict[str, Any] | None:
        if not (index := super().load()):
            return None
        self._generation = index["generation"]
        state = self._read_folder(index) if "rest" in index else self._read_rank_files()
        if across_processes(state is not None, dist.ReduceOp.MIN):
            return state
        log.warning("The shards of %s are missing or damaged: starting anew.", self.path)
        self.earlier_seconds = 0.0
        return None

    def _read_folder(self, index: dict[str, Any]) -> dict[str, Any] | None:
        # First, since loading unpickles .metadata.
        if not across_processes(self._share_is_intact(index.get("checksums", {})), dist.ReduceOp.MIN):
            return None
        # Into copies: after a damaged shard, the model must still have its first weights.
        weights = {name: torch.empty_like(weight) for name, weight in self._weights.items()}
        in_order = list(weights.values())
        moments = {
            place: {"step": step, **{key: torch.empty_like(in_order[place]) for key in MOMENTS}}
            for place, step in index["steps"].items()
        }
        try:
            dcp.load(_sharded_part(weights, moments), checkpoint_id=self._folder)
        except dcp.CheckpointException as error:
            # It wraps whatever any process met. Starting anew would soon replace shards that are sound.
            for cause, _ in error.failures.values():
                if isinstance(cause, NOT_DAMAGE):
                    raise cause from None
            return None
        state = index["rest"] | index["random"][dist.get_rank()] | {"weights": weights}
        state["optimiser"]["state"] = moments
        return state

    def _share_is_intact(self, checksums: dict[str, str]) -> bool:
        paths = [self._folder / name for name in _share_of(checksums)]
        damaged = [path for path in paths if not path.exists() or _checksum(path) != checksums[path.name]]
        for path in damaged:
            log.warning("%s is missing or damaged.", path)
        return bool(checksums) and not damaged

    def _read_rank_files(self) -> dict[str, Any] | None:
        """Return the state as riskfold 0.1 stored it: each process's own rows, in a file for that process."""
        path = self.path.with_name(f"{self.path.name}.{self._generation % 2}.rank{dist.get_rank()}")
        # Mapped, since the files of all processes together can outgrow the machine's memory.
        if not (state := Checkpoint(path, digest([self._stamp, self._generation]), 0).load(mmap=True)):
            return None
        for place, (name, weight) in enumerate(self._weights.items()):
            state["weights"][name] = _sharded_like(weight, state["weights"][name])
            if moments := state["optimiser"]["state"].get(place):
                moments.update({key: _sharded_like(weight, moments[key]) for key in MOMENTS})
        return state


class _ShardWriter(dcp.FileSystemWriter):
    """A writer that raises the disk's error, which torch would hide: it drops the causes of errors."""

    def write_data(self, plan: dcp.SavePlan, planner: dcp.SavePlanner) -> Any:
        try:
            return super().write_data(plan, planner)
        except RuntimeError as error:
            raise disk_error_behind(error) or error from None


def _share_of(names: Iterable[str]) -> list[str]:
    """Return the files whose checksums this process computes."""
    return sorted(names)[dist.get_rank() :: dist.get_world_size()]


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _from_each_process(value: Any) -> list[Any]:
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def disk_error_behind(error: BaseException | None) -> OSError | None:
    while error is not None and not isinstance(error, OSError):
        error = error.__cause__ or error.__context__
    return error


def _sharded_part(weights: dict[str, Any], moments: dict[int, dict[str, Any]]) -> dict[str, Any]:
    return weights | {f"{key}.{place}": moments[place][key] for place in moments for key in MOMENTS}


def _sharded_like(weight: DTensor, rows: torch.Tensor) -> DTensor:
    return DTensor.from_local(
        rows.to(weight.device),
        weight.device_mesh,
        weight.placements,
        shape=weight.shape,
        stride=weight.stride(),
    )
