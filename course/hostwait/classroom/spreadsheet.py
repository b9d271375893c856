"""Keeps students' text from being run as a formula when a CSV is opened in a spreadsheet."""

import re


def escape_formula(text: str) -> str:
    """Put an apostrophe before text that starts like a formula: `=1+1` becomes `'=1+1`."""
    is_negative_number = re.fullmatch(r"-[\d., ]*\d", text.strip())
    if re.match(r"\s*[=+@-].|[\t\r]", text) and not is_negative_number:
        return "'" + re.sub(r'^="(.*)"$', r"\1", text)
    return text
