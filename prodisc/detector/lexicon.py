"""Reads a phrase as comparisons that CLIP can make.

CLIP says which of several descriptions fits a picture best, not whether one is true. So `a woman
with an umbrella` becomes three comparisons: a person against all else, a woman against a man or a
child, and the whole phrase against `a woman`. Colours are left to the pixels.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from prodisc.params import Params
from prodisc.wording import PLACE

Prompts = tuple[str, ...]


class Comparison(NamedTuple):
    wanted: Prompts
    rivals: Prompts
    margin: float  # the log-odds by which the wanted must lead


class Query(NamedTuple):
    """One thing to look for. It must pass every comparison, and show every colour."""

    comparisons: list[Comparison]
    colours: list[str]


class Group(Params):
    """Things that are told from the scenery together, and then from each other."""

    margin: float
    kind_margin: float
    prompts: Prompts  # those that are of no one kind
    kinds: dict[str, Prompts]

    @property
    def all_prompts(self) -> Prompts:
        return _joined([self.prompts, *self.kinds.values()])


class Lexicon(Params):
    groups: dict[str, Group]
    scenery: Prompts
    synonyms: dict[str, str]  # each leads to a group, a kind or a colour
    fillers: tuple[str, ...]  # words that add nothing which a crop could show
    place: str  # a pattern for where a thing is, which is a zone's concern
    detail_margin: float  # of a whole phrase over its noun alone
    unknown_margin: float  # of a phrase that names no group or kind

    def read(self, phrase: str, colours: Collection[str], normal: Sequence[str]) -> list[Query]:
        """A query for each alternative, as in `a car or a van`."""
        parts = re.split(r" or (?=an? |some)", phrase.lower())
        return [self._query(part, colours, tuple(normal)) for part in parts]

    def _query(self, phrase: str, colours: Collection[str], normal: Prompts) -> Query:
        words = self._words(re.sub(self.place, "", phrase))
        shown = [word for word in words if word in colours]
        everything = _joined([*(each.all_prompts for each in self.groups.values()), self.scenery])
        nouns = self._nouns
        noun = next((word for word in words if word in nouns), None)
        # Over all that we know, the site's own `normal` phrases have to be beaten by themselves.
        ordinary = [Comparison((phrase,), normal, 0)] if normal else []
        if noun is None:
            rivals = tuple(each for each in everything if not {*self._words(each)} & {*words})
            return Query([Comparison((phrase,), rivals, self.unknown_margin), *ordinary], [])
        group = nouns[noun]
        rivals = _without(everything, group.all_prompts)
        comparisons = [Comparison(group.all_prompts, rivals, group.margin), *ordinary]
        if kind := group.kinds.get(noun):
            siblings = _without(_joined(group.kinds.values()), kind)
            comparisons.append(Comparison(kind, siblings, group.kind_margin))
        if {*words} - {noun, *shown}:
            comparisons.append(
                Comparison((phrase,), (kind or group.prompts)[:1], self.detail_margin)
            )
        return Query(comparisons, shown)

    @property
    def _nouns(self) -> dict[str, Group]:
        return {noun: group for name, group in self.groups.items() for noun in (name, *group.kinds)}

    def _words(self, phrase: str) -> list[str]:
        """Without fillers, and with one name for each thing."""
        known = {noun: noun for noun in self._nouns} | self.synonyms
        return [
            known.get(word) or known.get(word.removesuffix("s"), word)
            for word in re.findall(r"\w+", phrase)
            if word not in self.fillers
        ]


def _joined(parts: Iterable[Prompts]) -> Prompts:
    return tuple(dict.fromkeys(prompt for part in parts for prompt in part))


def _without(prompts: Prompts, unwanted: Prompts) -> Prompts:
    return tuple(prompt for prompt in prompts if prompt not in unwanted)


# fmt: off
_RIDERS = ("a person riding a motorcycle", "people riding scooters")
_CYCLIST = "a person riding a bicycle"
_SYNONYMS = {
    "person": "people someone somebody anyone anybody human intruder trespasser visitor stranger "
              "pedestrian customer resident patient burglar prowler figure",
    "man": "men guy male", "woman": "women lady ladies female", "child": "children kid boy girl",
    "vehicle": "traffic", "car": "automobile suv", "van": "minibus", "truck": "lorry lorries",
    "bus": "buses coach", "motorcycle": "motorbike moped scooter motorcyclist",
    "bicycle": "bike cyclist", "animal": "pet", "grey": "gray silver",
}
_FILLERS = (
    "a an the any some is are there who that in and dressed clothes coloured colored present "
    "visible seen here nearby around by past up moving walking walks standing passing entering "
    "enters arriving arrives approaching coming comes leaving driving appears appearing detected "
    "unknown unauthorised unauthorized suspicious inside outside"
)
LEXICON = Lexicon(
    groups={
        "person": Group(
            margin=0.9, kind_margin=0.5,
            prompts=(
                "a person", "a person walking", "a person standing", "a person sitting",
                "a person lying down", "a person seen from behind", "a pedestrian seen from above",
                "a group of people", "a person's legs", *_RIDERS, _CYCLIST),
            kinds={
                "man": ("a man", "a man seen from behind"),
                "woman": ("a woman", "a woman seen from behind"),
                "child": ("a small child",)}),
        "vehicle": Group(
            margin=2.2, kind_margin=0, prompts=("a vehicle",),
            kinds={
                "car": ("a car", "a car seen from above", "cars on a road", "an SUV"),
                "van": ("a van", "a delivery van", "a minibus"),
                "truck": ("a truck", "a lorry", "a truck on a road"),
                "bus": ("a bus", "a double-decker bus"),
                "motorcycle": ("a motorcycle", *_RIDERS),
                "bicycle": ("a bicycle", _CYCLIST)}),
        "animal": Group(
            margin=2, kind_margin=0, prompts=("an animal",),
            kinds={"dog": ("a dog",), "cat": ("a cat",), "bird": ("a bird",)}),
    },
    scenery=(
        "an empty road", "road markings", "an empty pavement", "a wall", "a floor", "an empty room",
        "a door", "a window", "furniture", "stairs", "a building", "a fence", "a tree", "leaves",
        "grass", "the sky", "a shadow", "a bright light", "a reflection", "darkness", "a blur",
        "text", "smoke", "fire", "rain", "an insect", "water", "a pole"),
    synonyms={word: name for name, words in _SYNONYMS.items() for word in words.split()},
    fillers=tuple(_FILLERS.split()), place=PLACE, detail_margin=2, unknown_margin=2.5)
# fmt: on
