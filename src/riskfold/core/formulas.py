"""Escaping ids and labels that a spreadsheet program would run as a formula."""

import re

# Other programs must match "-5" and "@name" as they are, and neither can call anything.
FORMULA = re.compile(r"=|[+\-@].*[(|]")


def guard(text: str) -> str:
    return f"'{text}" if FORMULA.match(text) else text


def unguard(text: str) -> str:
    return text[1:] if text.startswith("'") and FORMULA.match(text, 1) else text
