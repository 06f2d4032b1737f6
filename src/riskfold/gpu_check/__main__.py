"""One part's process. It writes each result at once, so that a crash or a time limit loses none."""

import sys
from dataclasses import asdict
from pathlib import Path

import torch
from transformers.utils.logging import disable_progress_bar

from riskfold.core.storage import write_json
from riskfold.gpu_check.check import RESULTS_FILE
from riskfold.gpu_check.parts import PARTS


def main(name: str, folder: Path) -> None:
    disable_progress_bar()
    part, results = PARTS[name], []
    if part.gibibytes:
        share = part.gibibytes * 2**30 / torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction(min(1.0, share))
    for result in part.run(folder):
        results.append(asdict(result))
        write_json(folder / RESULTS_FILE, results)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
