"""Reads a date and time as Moodle prints it, in any language, or says that it is not certain.

A reading counts only if one language accounts for every word. A word that is left over could be
the one that means "in the afternoon".
"""

import re
from dataclasses import dataclass
from datetime import datetime
from functools import cache

from hostwait.lms.roster.table import normalize_text

_LANGUAGES = (
    "en de fr es it pt nl ca gl eu sv da nb fi et lt lv pl cs sk sl hr sr bg ru uk el tr hu ro "
    "id ms vi ja ko zh zh_Hant ar he hi"
)
_CLOCK = re.compile(r"(?<!\d)(\d?\d):(\d\d)(?::\d\d)?(?!\d)")
# 14.03 and 14 h 03 are times only after a year. By itself 14.03 is a grade.
_OTHER_CLOCK = re.compile(r"\d{4}\D.*?(?<![\d.])(\d?\d)(?:\.|\s?[h時时시]\s?)(\d\d)(?![\d.])")
_JOINERS = ("h", "kl", "klo", "uhr", "uur", "時", "时", "分", "시", "분")


@dataclass
class _Language:
    words: re.Pattern[str]
    months: dict[str, int]
    hours_to_add: dict[str, int]


def has_time(text: str) -> bool:
    return bool(_CLOCK.search(text) or _OTHER_CLOCK.search(text))


def read(text: str) -> datetime | None:
    """None unless the text can mean only one time."""
    clock = _CLOCK.search(text) or _OTHER_CLOCK.search(text)
    if not clock:
        return None
    date = f"{text[: clock.start(1)]}|{text[clock.end() :]}"
    numbers = [int(digits) for digits in re.findall(r"\d+", date)]
    phrases = [normalize_text(phrase) for phrase in re.split(r"\d+|\|", date)]
    readings = {
        _reading(_language(code), phrases, numbers, int(clock[1]), int(clock[2]))
        for code in _LANGUAGES.split()
    } - {None}
    return readings.pop() if len(readings) == 1 else None


def _reading(
    language: _Language, phrases: list[str], numbers: list[int], hour: int, minute: int
) -> datetime | None:
    words = [word for phrase in phrases for word in language.words.findall(phrase)]
    if "".join(words) != "".join(phrases):
        return None
    if halves := {language.hours_to_add[word] for word in words if word in language.hours_to_add}:
        if len(halves) > 1 or (hour > 12 and halves == {0}):
            return None
        hour = hour % 12 + halves.pop()
    months = [language.months[word] for word in words if word in language.months]
    # With no month's name, only year, month and day is certain. Other orders fail below.
    parts = [*sorted(numbers)[1:], *months, *sorted(numbers)[:1]] if months else numbers
    try:
        year, month, day = parts
        # Years beyond these are those of another calendar.
        return datetime(year, month, day, hour, minute) if 1970 < year < 2200 else None
    except ValueError:
        return None


@cache
def _language(code: str) -> _Language:
    from babel import Locale

    locale = Locale.parse(code)
    forms = [(use, width) for use in ("format", "stand-alone") for width in ("wide", "abbreviated")]
    days = {
        normalize_text(name) for use, width in forms for name in locale.days[use][width].values()
    }
    months = {
        normalize_text(name): month
        for use, width in forms
        for month, name in locale.months[use][width].items()
        if normalize_text(name) not in days
    }
    # Moodle falls back on AM and PM where the server lacks the language's own.
    hours_to_add = {"am": 0, "pm": 12} | {
        normalize_text(locale.day_periods[use][width].get(half, half)): hours
        for use, width in forms
        for half, hours in (("am", 0), ("pm", 12))
    }
    # What a language's own patterns put between the fields: "de" or "年".
    patterns = [str(locale.date_formats["full"].pattern), str(locale.datetime_formats["full"])]
    joiners = [
        quoted or bare
        for pattern in patterns
        for quoted, bare in re.findall(r"'([^']+)'|([^\x00-\x7f]+)", pattern)
    ]
    words = {*days, *months, *hours_to_add, *map(normalize_text, [*joiners, *_JOINERS])} - {""}
    longest_first = "|".join(sorted(words, key=len, reverse=True))
    return _Language(re.compile(longest_first), months, hours_to_add)
