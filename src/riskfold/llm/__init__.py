"""The language-model engine: QLoRA training and scoring on prefix trees."""

import os

# On a CPU, torch keeps a kernel for each of the last 1,024 matrix shapes. Posts seldom repeat a length, so
# memory would grow with their number.
for _cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(_cache, "64")
