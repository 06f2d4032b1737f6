"""What the kinds that prompt a language model share: tasks as tokens, and the read-out of answers."""
