"""JSON whose values know where they stand, so that a fault in a QKVL file is shown like one in PSL."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rulebound.errors import RuleboundError, quote
from rulebound.psl.ir import Place
from rulebound.psl.syntax.excerpt import Listing

_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"|[\[\]{}]|[^\s,:\[\]{}"]+')
_SURROGATE = re.compile("[\ud800-\udfff]")
_KINDS = {dict: "an object", list: "a list", str: "a string", bool: "true or false", type(None): "null"}


@dataclass(slots=True)
class Node:
    """`value` is a scalar, or a list or dictionary of nodes. `label` is what errors call it."""

    value: Any
    label: str
    listing: Listing
    place: Place
    last_line: int

    def error(self, message: str) -> RuleboundError:
        return self.listing.error(self.place, message)

    def expect(self, *kinds: type) -> Any:
        if type(self.value) not in kinds:
            expected = " or ".join(_KINDS[kind] for kind in kinds)
            raise self.error(f"{self.label} must be {expected}, not {_KINDS.get(type(self.value), 'a number')}.")
        return self.value

    def text(self) -> str:
        return self.expect(str)

    def elements(self) -> list["Node"]:
        return self.expect(list)

    def entries(self) -> dict[str, "Node"]:
        return self.expect(dict)

    def field(self, key: str) -> "Node":
        if key not in self.entries():
            raise self.error(f"{self.label} lacks the key {quote(key)}. Add it.")
        return self.value[key]


def read_nodes(listing: Listing) -> Node:
    """The whole text as one node."""
    try:
        json.loads(listing.text)
    except json.JSONDecodeError as error:
        lines = Listing(listing.name, listing.text[: error.pos]).lines
        message = f"this is not valid JSON ({error.msg.removesuffix(' at')}). The file may be damaged or cut short."
        raise listing.error(Place(len(lines), len(lines[-1]) + 1), message) from error
    except (ValueError, RecursionError) as error:
        raise listing.error(Place(1, 1), "this JSON nests too deep, or has too long a number, to be QKVL.") from error
    return _build(listing, _tokens(listing), "the program")


def read_embedded(node: Node) -> Node:
    """The JSON that a string holds. All of its nodes stand at the string's place."""
    try:
        json.loads(node.text())
    except (ValueError, RecursionError) as error:
        raise node.error(f"{node.label} must be {{}} or a string that holds a condition as JSON.") from error
    return _build(node.listing, ((token, node.place) for token in _TOKEN.findall(node.text())), node.label)


def _tokens(listing: Listing) -> Iterator[tuple[str, Place]]:
    for number, line in enumerate(listing.lines, 1):
        for match in _TOKEN.finditer(line):
            yield match.group(), Place(number, match.start() + 1)


def _build(listing: Listing, tokens: Iterator[tuple[str, Place]], label: str) -> Node:
    """The tokens are those of valid JSON, less commas and colons."""
    outside = Node([], label, listing, Place(), 0)
    parents = [outside]
    key: str | None = None
    for token, place in tokens:
        parent = parents[-1]
        if token in ("]", "}"):
            parents.pop().last_line = place.line
            continue
        value = [] if token == "[" else {} if token == "{" else json.loads(token)
        if isinstance(value, str) and _SURROGATE.search(value):
            raise listing.error(place, "this string holds half of a surrogate pair, which is no character.")
        if isinstance(parent.value, list):
            label = label if parent is outside else "an entry of this list"
            node = Node(value, label, listing, place, place.line)
            parent.value.append(node)
        elif key is None:
            key = str(value)
            if key in parent.value:
                raise listing.error(place, f"the key {quote(key)} occurs twice in one object. Keep one.")
            continue
        else:
            node = parent.value[key] = Node(value, quote(key), listing, place, place.line)
            key = None
        if token in ("[", "{"):
            parents.append(node)
    return outside.value[0]
