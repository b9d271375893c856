"""Decodes the bytes of a roster. If the encoding is ambiguous, it asks the instructor for it."""

from charset_normalizer import from_bytes

from hostwait.errors import UserError

# What Excel's plain "CSV" writes in western Europe and the Americas, central Europe and Turkey.
_WINDOWS_LATIN = ("cp1252", "cp1250", "cp1254")
_CODE_PAGES = (*_WINDOWS_LATIN, "cp1251", "cp932", "gb18030", "cp949", "mac_roman", "cp850")
_UNICODE = ("ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32")


def decode(data: bytes, encoding: str | None) -> tuple[str, str | None]:
    """Return the text, and the name of its code page if that had to be guessed.

    A few names are too little text to identify a code page: the same byte is the ñ of Muñoz and
    the ń of Kamiński. So a guess is accepted only if the likely code pages give the same text.
    """
    if encoding:
        try:
            return data.decode(encoding), None
        except (LookupError, UnicodeError) as error:
            raise UserError(
                f"It cannot be read as {encoding}: {error}. Check --encoding."
            ) from None
    found = from_bytes(data, cp_isolation=list(_UNICODE), threshold=10)
    for text in map(str, found):
        # Most bytes also decode as UTF-16, but then have no line breaks or commas.
        if "\0" not in text.rstrip("\0") and (text.isascii() or "," in text or "\n" in text):
            return text, None
    texts = {name: data.decode(name, "replace") for name in _CODE_PAGES}
    texts = {name: text for name, text in texts.items() if "\ufffd" not in text}
    if not texts or b"\0" in data:
        raise UserError("It is not a table of text. Save it as CSV UTF-8 or xlsx.")
    if len({texts.get(name, name) for name in _WINDOWS_LATIN}) == 1:
        return texts[_WINDOWS_LATIN[0]], _WINDOWS_LATIN[0]
    choices = [f"  --encoding {name:9}  {_sample(text)}" for name, text in texts.items()]
    problem = (
        "It is not UTF-8, and its encoding cannot be detected from the text. Save it as CSV UTF-8 "
        "or xlsx, or run the command again with the option that spells the names correctly:"
    )
    raise UserError("\n".join([problem, *choices]))


def _sample(text: str) -> str:
    """Return the words with the most non-ASCII letters, to show the effect of an encoding."""
    words = dict.fromkeys(text.translate(dict.fromkeys(map(ord, ',;"|'), " ")).split())
    foreign = sorted(words, key=lambda word: len(word) - len(word.encode()))
    sample = " ".join(word for word in foreign[:6] if not word.isascii())[:70]
    return "".join(char if char.isprintable() else "?" for char in sample)
