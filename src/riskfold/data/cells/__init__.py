"""The third stage of reading: a table's cells become answers to tasks."""
