"""Speed and memory of the engine beside the usual tools. docs/performance.md describes the method."""

# Its settings for the allocator must precede torch's import, as they do in a job.
import riskfold.llm  # noqa: F401
