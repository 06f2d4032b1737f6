"""Settings of Python's garbage collector for riskfold's own processes."""

import atexit
import gc


def skip_full_collections() -> None:
    """Spare the walks over all live objects, which take a quarter of a short command. Young ones still go."""
    gc.set_threshold(2000, 10, 1000)
    # The last walk frees nothing that the end of the process would not.
    atexit.register(gc.freeze)
