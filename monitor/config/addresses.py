"""Addresses that hold secrets. No error here quotes one."""

from urllib.parse import SplitResult, parse_qsl, quote, unquote, unquote_to_bytes, urlsplit

_ENCODE_ADVICE = "write @ / ? # in a password as %40 %2F %3F %23"
# A shorter path, such as a channel's number, is no secret, and hiding it would garble the log.
_SHORTEST_TOKEN = 8

STREAM_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "http", "https")


def split_address(url: str, schemes: tuple[str, ...]) -> SplitResult:
    """The parts of a URL that has a host and one of these schemes."""
    if not url.isprintable():
        raise ValueError("holds a line break or another invisible character")
    try:
        parts = urlsplit(url)
        _ = parts.port, (parts.hostname or "").encode("idna")
    except ValueError:
        raise ValueError(f"has a bad host or port; {_ENCODE_ADVICE}") from None
    if parts.scheme not in schemes:
        raise ValueError("must start with " + " or ".join(f"{each}://" for each in schemes))
    if not parts.hostname or " " in parts.hostname:
        raise ValueError("needs a host name or address")
    return parts


def after_host(url: str, parts: SplitResult) -> str:
    """The rest of a URL, as typed. Refuses one in which a password may have run into it."""
    rest = url.partition("://")[2].removeprefix(parts.netloc)
    if "@" in rest and (parts.username is not None or "=" not in rest.partition("@")[0]):
        raise ValueError(f"does not show where its login ends; {_ENCODE_ADVICE}")
    return rest


def stream_address(url: str, username: str | None, password: str | None) -> str:
    """The address to open, with the login encoded exactly once."""
    parts = split_address(url, STREAM_SCHEMES)
    rest = after_host(url, parts)
    if " " in rest:  # A line that lacks its colon and is indented too far joins the one above.
        raise ValueError("has a space in its path; write it as %20, or check the lines below")
    user = _encoded("username", parts.username, username)
    secret = _encoded("password", parts.password, password)
    if secret and not user:
        raise ValueError("has a password but no username")
    login = f"{user}:{secret}@" if user else ""
    return f"{parts.scheme}://{login}{parts.netloc.rpartition('@')[2]}{rest}"


def _encoded(key: str, in_url: str | None, in_field: str | None) -> str:
    if in_url and in_field is not None and unquote(in_url) != in_field:
        raise ValueError(f"has one {key} in the url and another under `{key}`; keep one")
    return quote(in_field or unquote_to_bytes(in_url or ""), safe="")


def secrets_in(url: str) -> set[str]:
    """The parts of a URL that may be secret, in each spelling that a library may print."""
    parts = urlsplit(url)
    found = {url, parts.password or ""}
    found |= {each for each in (parts.path.strip("/"), parts.query) if len(each) >= _SHORTEST_TOKEN}
    found |= {value for key, value in parse_qsl(parts.query) if key.lower().startswith("p")}
    return (found | {unquote(each) for each in found}) - {""}
