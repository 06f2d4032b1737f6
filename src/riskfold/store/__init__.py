"""The store owns the results folder, and alone says whether a result is done, pending, stale or damaged."""
