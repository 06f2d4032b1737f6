"""Speed and memory of the engine beside the usual tools. docs/performance.md describes the method."""
