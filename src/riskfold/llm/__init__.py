"""The language-model engine: QLoRA training and scoring on prefix trees."""

import os

# On a CPU, torch keeps a kernel for each of the last 1,024 matrix shapes. Posts seldom repeat a length, so
# memory would grow with their number.
for _cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(_cache, "64")
# On a GPU, changing lengths leave gaps between blocks of memory, unless those can grow.
if "PYTORCH_ALLOC_CONF" not in os.environ:
    os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
