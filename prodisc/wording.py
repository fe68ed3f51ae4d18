"""Tells a user when a phrase asks for what the model cannot judge. It loads no model."""

import re

# Where a thing is, as in "at the gate". Being on the floor is more than a place.
PLACE = (
    r" (?:in|at|on|near|by|inside|outside|behind|into|through|across|around|entering|approaching)"
    r"(?: front of)? (?:the|my|our) (?!floor|ground)(?:\w+ )?\w+$"
)
_WHOLE_VIEW = re.compile(r"\b(room|picture|view|frame|scene|area|zone)$", re.IGNORECASE)
_NEGATION = re.compile(
    r"\b(without|with no|(?:who |that )?(?:is |are )?not|no|never|missing|lacking|except"
    r"|other than|(?:who |that )?\w+n['\N{RIGHT SINGLE QUOTATION MARK}]t)\b(?!-)",
    re.IGNORECASE,
)
_ABSENCE = re.compile(
    r"\b(nobody|no[ -]one|nothing|empty|unattended|unmanned|unaccompanied|absent)\b", re.IGNORECASE
)
_NUMBER = r"(?:\d+|two|three|four|five|six|seven|eight|nine|ten|twenty|a dozen)"
_COUNT = re.compile(
    rf"(?:\b(?:(?:more|fewer|less) than|at (?:least|most)|exactly|only|over) (?:{_NUMBER}|one)"
    rf"|^{_NUMBER}(?: or more)?|\btoo (?:many|few)) ",
    re.IGNORECASE,
)
_PACE = re.compile(r"\b(running|speeding|loitering|lingering|too (?:fast|long))\b", re.IGNORECASE)


def phrase_advice(phrase: str, has_zone: bool = False) -> str | None:
    """What is wrong with this phrase and what to write instead, or None if nothing is."""
    negation = _NEGATION.search(phrase)
    subject = phrase[: negation.start()].strip(" ,") if negation else ""
    if _ABSENCE.search(phrase) or (negation and not subject):
        return (
            f"{phrase!r}: the model cannot judge that something is absent. "
            "Name what should raise the alert when it appears, such as 'a person'."
        )
    if negation:
        return (
            f"{phrase!r}: the model cannot judge {negation[0]!r}, and may alert on the very thing "
            f"that you rule out. Write {subject!r}, or name what can be seen instead, as in "
            "'a bareheaded person'."
        )
    if count := _COUNT.search(phrase):
        rest = phrase[: count.start()] + phrase[count.end() :]
        return (
            f"{phrase!r}: the model cannot count, so any number may raise the alert. "
            f"Write {rest!r}, or 'a crowd' for many people."
        )
    if pace := _PACE.search(phrase):
        return (
            f"{phrase!r}: the model sees still pictures, so it cannot judge {pace[0]!r}. "
            "Name the thing alone, such as 'a person', and give its rule a zone or a schedule."
        )
    place = re.search(PLACE, phrase, re.IGNORECASE)
    if place and not (has_zone or _WHOLE_VIEW.search(phrase)):
        return (
            f"{phrase!r}: the model does not judge {place[0].strip()!r}, so it alerts anywhere in "
            "the picture. To limit it to that place, give its rule a zone."
        )
    return None
