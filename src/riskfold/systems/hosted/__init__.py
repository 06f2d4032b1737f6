"""These modules ask a model that runs behind an OpenAI-style API."""
