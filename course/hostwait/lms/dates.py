"""Reads a date and time as Moodle prints it, in any language, or says that it is not certain."""

import re
from datetime import datetime
from functools import cache

_LANGUAGES = (
    "en de fr es it pt nl ca gl eu sv da nb fi et lt lv pl cs sk sl hr sr bg ru uk el tr hu ro "
    "id ms vi ja ko zh zh-Hant ar he hi"
)
_CLOCK = re.compile(r"(?<!\d)(\d?\d):(\d\d)(?::\d\d)?(?!\d)")
# 14.03 and 14 h 03 are times only after a year. By itself 14.03 is a grade.
_OTHER_CLOCK = re.compile(r"\d{4}\D.*?(?<![\d.])(\d?\d)(?:\.|\s?[h時时시]\s?)(\d\d)(?![\d.])")
# What dateparser misreads: "p. m.", half past noon and the weekday in Japanese, and joining words.
_SPELLINGS = {
    r"(?i)\b([ap])\.\s?m\.": r"\1m",
    r"午後\s?0:": "午後 12:",
    r"[(\uff08]?\w曜日[)\uff09]?|,| de | gada | [md]\.": " ",
}


def has_time(text: str) -> bool:
    return bool(_CLOCK.search(text) or _OTHER_CLOCK.search(text))


@cache
def read(text: str) -> datetime | None:
    """The time, or None if the text could mean several, as `03/04/2025 12:00` can."""
    import dateparser  # Slow to import, and only a Moodle worksheet needs it.

    if not (clock := _CLOCK.search(text) or _OTHER_CLOCK.search(text)):
        return None
    text = f"{text[: clock.end(1)]}:{text[clock.start(2) :]}"
    for pattern, replacement in _SPELLINGS.items():
        text = re.sub(pattern, replacement, text)
    orders = ["YMD"] if re.match(r"\D*\d{4}", text) else ["DMY", "MDY"]
    # The first language that fits is used, and "listopad" is another month in Croatian and Polish.
    readings = {
        dateparser.DateDataParser(
            _LANGUAGES.split()[::step],
            use_given_order=True,
            settings={"DATE_ORDER": order, "STRICT_PARSING": True, "PARSERS": ["absolute-time"]},
        ).get_date_data(text)["date_obj"]
        for step in (1, -1)
        for order in orders
    } - {None}
    time = readings.pop() if len(readings) == 1 else None
    # A later year is one of another calendar.
    return time if time and time.year < 2200 and not time.tzinfo else None
