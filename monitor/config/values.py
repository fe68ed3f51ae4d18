"""The kinds of value and section in a camera file, each with its check."""

import os
import re
import ssl
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    SecretStr,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import InitErrorDetails

from monitor.config.addresses import split_address, stream_address
from monitor.config.document import Place
from monitor.config.schedule import Schedule, time_zone

# Kept as typed. An unquoted one that starts with # reads as empty, so empty is never a default.
SECRET_KEYS = ("password", "console_password", "secret")

MAX_NAME_LENGTH = 100
MAX_CERTIFICATES_BYTES = 2**20
_PEM_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_means_default(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return {} if data is None else data
        optional = cls.model_fields.keys() - SECRET_KEYS
        return {k: v for k, v in data.items() if v is not None or k not in optional}


def _typed_secret(value: object) -> object:
    if not isinstance(value, str):
        raise ValueError("is empty or not text; put it in 'quotes' if it starts with a symbol")
    return value


Secret = Annotated[SecretStr | None, BeforeValidator(_typed_secret)]


def mistakes_at(found: Iterable[tuple[Place, str]]) -> ValidationError:
    """For a validator to raise, so that each message points at one place inside its value."""
    details: list[InitErrorDetails] = [
        {"type": "value_error", "loc": place, "input": None, "ctx": {"error": ValueError(cause)}}
        for place, cause in found
    ]
    return ValidationError.from_exception_data("camera file", details)


@dataclass(frozen=True)
class Listen:
    host: str
    port: int

    @property
    def is_ipv6(self) -> bool:
        return ":" in self.host

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if self.is_ipv6 else f"{self.host}:{self.port}"


def host_and_port(text: object) -> Listen:
    try:
        parts = urlsplit(f"//{text}")
        if parts.hostname and parts.port is not None and parts.netloc == text:
            parts.hostname.encode("idna")  # Refuses what a socket would, such as `10.0..1`.
            return Listen(parts.hostname, parts.port)
    except ValueError:
        pass
    raise ValueError("must be host:port, such as 127.0.0.1:8470")


def _anchored(path: Path, info: ValidationInfo) -> Path:
    assert info.context, "validate with the camera file's folder as the context"
    return Path(info.context["folder"], os.path.expanduser(path))  # noqa: PTH111 (never raises)


def _existing(path: Path) -> Path:
    if not os.path.isfile(path):  # noqa: PTH113 (never raises)
        raise ValueError(f"no such file: {path}")
    return path


def _source(text: object, info: ValidationInfo) -> SecretStr | Path:
    if not isinstance(text, str) or not text.strip():
        raise ValueError("must be an rtsp:// address or a video file")
    if "://" in text:
        stream_address(text.strip(), None, None)
        return SecretStr(text.strip())
    path = _anchored(Path(text), info)
    if re.search(r"[@?=]|:\d", text) and not os.path.isfile(path):  # noqa: PTH113
        raise ValueError("is not a file, and an address must start with rtsp://")
    return _existing(path)


def _certificates(text: object, info: ValidationInfo) -> str:
    """The file's content as PEM, since a watcher may be on another machine. Keys are left out."""
    if not isinstance(text, str):
        raise ValueError("must be a path")
    path = _existing(_anchored(Path(text), info))
    try:
        if path.stat().st_size > MAX_CERTIFICATES_BYTES:
            raise ValueError(f"is larger than the limit of 1 MB: {path}")
        content = path.read_bytes()
        found = b"\n".join(_PEM_CERTIFICATE.findall(content)).decode("ascii", "ignore")
        pem = found or ssl.DER_cert_to_PEM_cert(content)
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except ssl.SSLError:
        raise ValueError(f"holds no certificate in PEM or DER form: {path}") from None
    except OSError as error:
        raise ValueError(f"cannot be read: {path}: {error.strerror}") from None
    return pem


def _name(name: str) -> str:
    if "://" in name or "@" in name:
        raise ValueError("a camera's name cannot be an address; put that under `url`")
    if not (name.strip() and name.isprintable() and len(name) <= MAX_NAME_LENGTH):
        raise ValueError(f"a camera's name must be 1 to {MAX_NAME_LENGTH} visible characters")
    return name


def _plain_name(name: str) -> str:
    letters = "".join(each for each in name if not unicodedata.category(each).startswith("M"))
    if len(name) > MAX_NAME_LENGTH or not re.fullmatch(r"\w[\w .-]*", letters):
        raise ValueError(f"must be 1 to {MAX_NAME_LENGTH} letters, digits, spaces and _ . -")
    return name


def _device(device: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device.lower()):
        raise ValueError("must be auto, cpu, cuda or cuda:N")
    return device.lower()


def _label(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_./-]{0,316}", text):
        raise ValueError("must be a Ray label: letters, digits and _ . / -")
    return text


def _public_url(url: str) -> str:
    parts = split_address(url, ("http", "https"))
    if parts.username is not None or set("?# ") & set(url):
        raise ValueError("goes into every message, so it cannot hold a login, ? # or a space")
    return url.rstrip("/")


Address = Annotated[Listen, PlainValidator(host_and_port)]
Weekly = Annotated[Schedule, PlainValidator(Schedule.parse)]
Zone = Annotated[ZoneInfo, PlainValidator(time_zone)]
LocalPath = Annotated[Path, AfterValidator(_anchored)]
LocalFile = Annotated[LocalPath, AfterValidator(_existing)]
CameraUrl = Annotated[SecretStr | Path, PlainValidator(_source)]
Certificates = Annotated[str, PlainValidator(_certificates)]
Name = Annotated[str, AfterValidator(_name)]
PlainName = Annotated[str, AfterValidator(_plain_name)]
Device = Annotated[str, AfterValidator(_device)]
Gpu = Annotated[int, Field(ge=0, le=63)]
Label = Annotated[str, AfterValidator(_label)]
PublicUrl = Annotated[str, AfterValidator(_public_url)]
