"""Parses a date and time as Moodle prints it, in any language. It rejects ambiguous dates."""

import re
from datetime import datetime
from functools import cache

_LANGUAGES = (
    "en de fr es it pt nl ca gl eu sv da nb fi et lt lv pl cs sk sl hr sr bg ru uk el tr hu ro "
    "id ms vi ja ko zh zh-Hant ar he hi"
)
_TIME = re.compile(r"(?<!\d)(\d?\d):(\d\d)(?::\d\d)?(?!\d)")
# "14.03" and "14 h 03" count as times only after a year. Alone, "14.03" is a grade.
_OTHER_TIME = re.compile(r"\d{4}\D.*?(?<![\d.])(\d?\d)(?:\.|\s?[h時时시]\s?)(\d\d)(?![\d.])")
# Rewrite what dateparser misreads: "p. m.", Korean and Japanese forms, and joining words.
_REWRITES = {
    r"(?i)\b([ap])\.\s?m\.": r"\1m",
    r"(\d+)년\s?(\d+)월\s?(\d+)일\s?(\w요일)?": r"\1-\2-\3 ",
    r"(午前|오전)\s?(\d+:\d+)": r"\2 am",
    r"(午後|오후)\s?0:": "午後 12:",
    r"(午後|오후)\s?(\d+:\d+)": r"\2 pm",
    r"[(\uff08]?\w曜日[)\uff09]?|,| de | gada | [md]\.": " ",
}


def has_time(text: str) -> bool:
    return bool(_TIME.search(text) or _OTHER_TIME.search(text))


@cache
def read(text: str) -> datetime | None:
    """Return the time, or None if it is unreadable or ambiguous, like `03/04/2025 12:00`."""
    import dateparser  # Slow to import, and only a Moodle worksheet needs it.

    if not (clock := _TIME.search(text) or _OTHER_TIME.search(text)):
        return None
    text = f"{text[: clock.end(1)]}:{text[clock.start(2) :]}"
    for pattern, replacement in _REWRITES.items():
        text = re.sub(pattern, replacement, text)
    orders = ["YMD"] if re.match(r"\D*\d{4}", text) else ["DMY", "MDY"]
    # dateparser uses the first language that fits, so try the list in both directions.
    # For example, "listopad" is October in Croatian and November in Polish.
    candidates = {
        dateparser.DateDataParser(
            _LANGUAGES.split()[::step],
            use_given_order=True,
            settings={"DATE_ORDER": order, "STRICT_PARSING": True, "PARSERS": ["absolute-time"]},
        ).get_date_data(text)["date_obj"]
        for step in (1, -1)
        for order in orders
    } - {None}
    time = candidates.pop() if len(candidates) == 1 else None
    # A year from 2200 on belongs to another calendar, such as the Buddhist one.
    return time if time and time.year < 2200 and not time.tzinfo else None
