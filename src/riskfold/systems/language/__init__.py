"""The kinds that prompt a language model, with their tasks as tokens and the read-out of answers."""
