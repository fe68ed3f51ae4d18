"""Reads a camera file, and words each mistake with its line."""

from difflib import get_close_matches
from pathlib import Path

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from monitor.config.document import Document, shown
from monitor.config.receivers import Receiver
from monitor.config.rules import SiteRule
from monitor.config.schema import Camera, Config
from monitor.config.values import SECRET_KEYS
from prodisc.errors import InputError

MAX_MISTAKES_SHOWN = 10
_SECTIONS: dict[str | int, type[BaseModel]] = {
    "cameras": Camera,
    "notify": Receiver,
    "rules": SiteRule,
}
_MISSHAPEN = ("tuple_type", "float_type", "too_long", "missing")
_CAUSES = {
    "missing": "is missing",
    "model_type": "must be `key: value` lines, with a space after each colon",
    "dict_type": "must be `name:` lines, each with its keys indented below it",
    "tuple_type": "must be a list: [one, two], or lines that start with a dash",
    "string_type": "must be text; put it in 'quotes'",
    "path_type": "must be a path",
    "float_parsing": "must be a plain number, such as 0.7 or 30",
    "int_parsing": "must be a whole number",
    "bool_parsing": "must be true or false",
    "too_short": "needs at least {min_length} item(s)",
    "too_long": "has more than the limit of {max_length} items",
    "value_error": "{error}",
}


def load_config(path: Path) -> Config:
    document = Document(path, verbatim=("username", *SECRET_KEYS))
    try:
        return Config.model_validate(document.value, context={"folder": path.absolute().parent})
    except ValidationError as error:
        mistakes = sorted(_root_causes(error), key=lambda each: document.line(each["loc"]))
    worded = (f"{path}, line {document.line(each['loc'])}: {_word(each)}" for each in mistakes)
    lines = list(dict.fromkeys(worded))
    if len(lines) > MAX_MISTAKES_SHOWN:
        lines[MAX_MISTAKES_SHOWN:] = [f"and {len(lines) - MAX_MISTAKES_SHOWN} more"]
    raise InputError("\n".join(lines))


def _root_causes(error: ValidationError) -> list[ErrorDetails]:
    """Leave out that a list is too short once its bad items are taken away."""
    mistakes = error.errors()
    outer = {each["loc"][:n] for each in mistakes for n in range(len(each["loc"]))}
    return [each for each in mistakes if each["type"] != "too_short" or each["loc"] not in outer]


def _word(mistake: ErrorDetails) -> str:
    place = [part for part in mistake["loc"] if part != "[key]"]
    if mistake["type"] == "extra_forbidden":
        key = str(place.pop())
        known = sorted((_SECTIONS[place[0]] if place else Config).model_fields)
        close = get_close_matches(key.lower(), known, n=1)
        # A key with no value may be the tail of a password that a comma cut in two.
        name = "" if mistake["input"] is None else f" `{shown(key)}`"
        advice = f"did you mean `{close[0]}`?" if close else f"the keys here are {', '.join(known)}"
        cause = f"unknown key{name}; {advice}"
    elif mistake["type"] == "dict_type" and place[-1:] == ["node_labels"]:
        cause = _CAUSES["model_type"]
    elif mistake["type"] == "tuple_type" and place[2:3] in (["ignore"], ["privacy"]):
        cause = "must be a list of polygons, as in [[[0, 0], [0.3, 0], [0.3, 0.1]]]"
    elif mistake["type"] in _MISSHAPEN and place[2:3] == ["zones"] and len(place) > 4:
        cause = "must be one polygon, as in [[0, 0], [0.3, 0], [0.3, 0.1]]"
    elif mistake["type"] == "string_type" and place[::2] == ["rules", "zone"]:
        cause = "must be a name; put the polygon under the camera's `zones`"
    elif mistake["type"] in _CAUSES:
        cause = _CAUSES[mistake["type"]].format(**mistake.get("ctx", {}))
    else:
        cause = mistake["msg"].removeprefix("Input ")
    path = ".".join(shown(part) for part in place if isinstance(part, str))
    return f"{path}: {cause}" if path else cause
