"""The checksum inside each file that scores depend on.

It is the SHA-256 of the whole file with the checksum's own digits set to zero. It finds damage,
not forgery. Files from version 0.1.0 have none.
"""

import hashlib
import json
import re

BLANK = "sha256:" + "0" * 64

_FIELD = re.compile(rb'"checksum": ?"(sha256:[^"]*)"')
_LENGTH_BYTES = 8  # A safetensors file begins with its header's length, a multiple of this.


def seal(document: bytes, beside: bytes = b"") -> bytes:
    """Fill in a JSON field `checksum` that holds `BLANK`. It also covers the file `beside`."""
    field = _FIELD.search(document)
    assert field, "the document has no place for a checksum"
    before, after = document[: field.start(1)], document[field.end(1) :]
    digest = hashlib.sha256(before + BLANK.encode() + after)
    digest.update(beside)
    return before + f"sha256:{digest.hexdigest()}".encode() + after


def is_intact(document: bytes, beside: bytes = b"", required: bool = False) -> bool:
    """A document without a checksum passes, unless one is `required`."""
    return seal(document, beside) == document if _FIELD.search(document) else not required


def seal_tensors(data: bytes, **metadata: str) -> bytes:
    """A safetensors file with a checksum, and any more `metadata`. One input gives one output."""
    header, tensors = _split(data)
    header["__metadata__"] = tensor_metadata(data) | metadata | {"checksum": BLANK}
    text = json.dumps(header, separators=(",", ":"), sort_keys=True).encode()
    text += b" " * (-len(text) % _LENGTH_BYTES)
    return seal(len(text).to_bytes(_LENGTH_BYTES, "little") + text + tensors)


def tensor_metadata(data: bytes) -> dict[str, str]:
    """safetensors reads this from a path alone. Raises ValueError if there is no header."""
    return _split(data)[0].get("__metadata__") or {}


def _split(data: bytes) -> tuple[dict[str, dict[str, str]], bytes]:
    end = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES], "little")
    header = json.loads(data[_LENGTH_BYTES:end])
    if not isinstance(header, dict):
        raise ValueError("not a safetensors file")
    return header, data[end:]
