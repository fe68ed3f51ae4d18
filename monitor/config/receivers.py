"""Who is told of alerts. No error here quotes an address."""

import hashlib
import logging
import re
from collections import Counter
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, model_validator

from monitor.config.addresses import after_host, secrets_in, split_address
from monitor.config.values import PlainName, Secret, Section

MAX_RECEIVERS = 32
KINDS = ("webhook", "alertmanager", "mqtt", "apprise")


def _http(url: SecretStr) -> SecretStr:
    parts = split_address(url.get_secret_value(), ("http", "https"))
    if parts.port is not None:  # It may be the start of a password with a slash in it.
        after_host(url.get_secret_value(), parts)
    return url


def _mqtt(url: SecretStr) -> SecretStr:
    _require("paho", "mqtt")
    parts = split_address(url.get_secret_value(), ("mqtt", "mqtts"))
    if set("+#?%") & set(after_host(url.get_secret_value(), parts)):
        raise ValueError("the topic after the host cannot hold + # ? or %")
    return url


def _apprise(url: SecretStr) -> SecretStr:
    _require("apprise", "apprise")
    import apprise

    if not hasattr(apprise.NotifyBase, "mark_delivered"):
        raise ValueError("needs a newer Apprise: pip install '.[apprise]' in a checkout")
    logging.getLogger("apprise").disabled = True  # It quotes addresses and their tokens.
    if not apprise.Apprise.instantiate(url.get_secret_value()):
        raise ValueError("is not an address that Apprise knows, such as ntfys://HOST/TOPIC")
    return url


def _require(module: str, extra: str) -> None:
    if not find_spec(module):
        raise ValueError(f"needs an extra: pip install '.[{extra}]' in a checkout")


def _name(name: str) -> str:
    if name == "heartbeat":
        raise ValueError("is what the log calls the `heartbeat` address; choose another")
    return name


HttpAddress = Annotated[SecretStr, AfterValidator(_http)]


class Receiver(Section):
    name: Annotated[PlainName, AfterValidator(_name)] | None = Field(
        default=None, description="For rules, the log and metrics. Waiting messages follow it."
    )
    webhook: HttpAddress | None = Field(
        default=None, description="Gets one JSON object per change of an alert."
    )
    secret: Secret = Field(default=None, description="Signs the webhook's messages.")
    alertmanager: HttpAddress | None = Field(default=None, description="Its base address.")
    mqtt: Annotated[SecretStr, AfterValidator(_mqtt)] | None = Field(
        default=None, description="The broker, and optionally the root of the topics."
    )
    apprise: Annotated[SecretStr, AfterValidator(_apprise)] | None = Field(
        default=None, description="Mail, Slack, Telegram, ntfy and more."
    )

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in KINDS) != 1:
            raise ValueError(f"each receiver starts with a dash and has one of {', '.join(KINDS)}")
        if self.secret is not None and not (self.secret and self.webhook):
            raise ValueError("a `secret` goes with a webhook, and cannot be empty")
        return self

    @property
    def kind(self) -> str:
        return next(kind for kind in KINDS if getattr(self, kind))

    @property
    def url(self) -> str:
        return str(getattr(self, self.kind).get_secret_value())

    @property
    def key(self) -> str:
        """What its waiting messages are stored under."""
        return f"name {self.name}" if self.name else self.url_digest

    @property
    def url_digest(self) -> str:
        return _digest(f"{self.kind} {self.url}")

    @property
    def host_digest(self) -> str:
        """An Apprise URL may have a token in the host's place, and its scheme names the service."""
        scheme, _, rest = self.url.partition("://")
        host = re.sub(r":\d*$", "", re.split(r"[/?#]", rest)[0].rpartition("@")[2])
        return _digest(f"{scheme.removesuffix('s')} {host}".lower())

    def secrets(self) -> set[str]:
        found = {self.url} if self.apprise else secrets_in(self.url)
        if self.mqtt:
            found.discard(urlsplit(self.url).path.strip("/"))  # A topic is an everyday word.
        return found | ({self.secret.get_secret_value()} if self.secret else set())


def _digest(text: str) -> str:
    """Too short to give a token away."""
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def named(receivers: Sequence[Receiver]) -> dict[str, Receiver]:
    """Each by its `name`, or else as webhook, webhook-2, mqtt and so on."""
    seen: Counter[str] = Counter()
    names = {}
    for receiver in receivers:
        seen[kind := receiver.kind] += 1
        name = receiver.name or (kind if seen[kind] == 1 else f"{kind}-{seen[kind]}")
        if name in names:
            raise ValueError(f"has two receivers called `{name}`; give each its own `name`")
        names[name] = receiver
    return names


def distinct(receivers: tuple[Receiver, ...]) -> tuple[Receiver, ...]:
    if len({receiver.url_digest for receiver in named(receivers).values()}) < len(receivers):
        raise ValueError("lists the same receiver twice")
    return receivers
