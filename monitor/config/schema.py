"""What a camera file may say."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, NoReturn, Self

from pydantic import Field, SecretStr, ValidationInfo, field_validator, model_validator

from monitor.config.addresses import secrets_in, stream_address
from monitor.config.receivers import MAX_RECEIVERS, HttpAddress, Receiver, distinct
from monitor.config.rules import (
    MAX_RULES_IN_FILE,
    MAX_ZONES,
    KnownEvent,
    Mistake,
    RuleAssignment,
    SiteRule,
)
from monitor.config.schedule import Schedule
from monitor.config.values import (
    Address,
    CameraUrl,
    Certificates,
    Device,
    Gpu,
    Label,
    Listen,
    LocalFile,
    LocalPath,
    Name,
    PlainName,
    PublicUrl,
    Secret,
    Section,
    Weekly,
    Zone,
    mistakes_at,
)
from monitor.messages import Tls
from prodisc.settings import (
    BUILT_IN_EVENTS,
    MAX_PHRASES,
    MAX_RULES,
    BuiltInEvent,
    CameraSettings,
    Phrase,
    Polygon,
    Rule,
    Threshold,
)
from prodisc.wording import phrase_advice

MAX_CAMERAS = 10_000
MAX_LABELS = 16
MAX_WATCHERS = 256
MIN_CONSOLE_PASSWORD = 8
_MOST_MISTAKES = 20  # Each costs a search for a similar name.


class _Defaults(Section):
    """Keys that the file may set for all cameras, and a camera for itself."""

    threshold: Threshold | None = Field(default=None, description="The score that opens an alert.")
    time_zone: Zone | None = Field(default=None, description="Of schedules and messages.")
    armed: Weekly | None = Field(default=None, description="When anomalies are sent.")
    trial: bool = Field(default=False, description="Store alerts, but send none.")
    max_alerts_per_hour: int = Field(
        default=20, ge=1, le=100_000, description="A camera's further alerts are only stored."
    )
    offline_after: float = Field(
        default=60, ge=1, le=7 * 86400, description="Seconds offline that raise an alert."
    )
    node_labels: dict[Label, Label] = Field(
        default={}, max_length=MAX_LABELS, description="On Ray, what a camera's node must have."
    )


class Camera(_Defaults, CameraSettings):
    url: CameraUrl = Field(description="An address, or a video file to loop at its own speed.")
    username: str | None = Field(default=None, description="The camera's login.")
    password: Secret = Field(default=None, description="As typed, not URL-encoded.")
    tls_verify: bool = Field(default=True, description="Whether its certificate is checked.")
    tls_ca: Certificates = Field(default="", description="A file of the certificates to trust.")
    watch_when: dict[Phrase, Weekly] = Field(
        default={}, description="Things that should raise an alert only at some times."
    )
    events: tuple[Annotated[BuiltInEvent, KnownEvent], ...] = Field(
        default=BUILT_IN_EVENTS, description="The built-in events to look for."
    )
    zones: dict[PlainName, Polygon] = Field(
        default={}, max_length=MAX_ZONES, description="Parts of the picture, for rules to name."
    )
    _site_rules: tuple[SiteRule, ...] = ()

    @field_validator("rules", mode="before")
    @classmethod
    def _belong_at_the_top(cls, _: object) -> NoReturn:
        raise ValueError("go at the top level of the file, and name their `cameras`")

    @model_validator(mode="after")
    def _login_fits(self) -> Self:
        _ = self.source
        return self

    @model_validator(mode="after")
    def _trust_fits(self) -> Self:
        if self.tls_ca and not self.tls_verify:
            raise ValueError("has `tls_ca`, which `tls_verify: false` would leave unused; keep one")
        return self

    @model_validator(mode="after")
    def _phrases_fit(self) -> Self:
        if len(self.watch) + len(self.watch_when) > MAX_PHRASES:
            raise ValueError(f"has more than the limit of {MAX_PHRASES} phrases to watch for")
        if self.watch_when.keys() & self.watch:
            raise ValueError("has a phrase under both `watch` and `watch_when`; keep one")
        return self

    def is_armed(self, time: float) -> bool:
        return self.armed is None or self.armed.covers(time, self.time_zone)

    @property
    def site_rules(self) -> tuple[SiteRule, ...]:
        """The file's rules that cover this camera at some time."""
        return self._site_rules

    @property
    def has_changing_settings(self) -> bool:
        return bool(self.watch_when) or any(rule.when for rule in self.site_rules)

    def rule(self, name: str | None) -> SiteRule | None:
        return next((rule for rule in self.site_rules if rule.name == name), None)

    def settings(self, time: float | None) -> CameraSettings:
        """How it is judged at this Unix time. With none, every schedule is in force."""

        def is_due(when: Schedule | None) -> bool:
            return when is None or time is None or when.covers(time, self.time_zone)

        own = {key: getattr(self, key) for key in CameraSettings.model_fields}
        own["watch"] += tuple(text for text, when in self.watch_when.items() if is_due(when))
        own["rules"] = tuple(
            Rule.model_construct(
                name=rule.name,
                detect=rule.detect,
                zone=self.zones[rule.zone] if rule.zone else None,
                threshold=rule.threshold,
            )
            for rule in self.site_rules
            if is_due(rule.when)
        )
        # It was all checked as the file was read, and the hub asks twice a second.
        return CameraSettings.model_construct(**own)

    def watched(self) -> Iterator[tuple[str, SiteRule | None]]:
        """Each event or phrase that may raise an alert at some time, with its rule."""
        for event in (*self.events, *self.watch, *self.watch_when):
            yield event, None
        for rule in self.site_rules:
            events = (x for x in rule.detect if x in self.events or x not in BUILT_IN_EVENTS)
            yield from ((event, rule) for event in events)

    @property
    def tls(self) -> Tls:
        return Tls(self.tls_verify, self.tls_ca)

    @cached_property
    def source(self) -> str | Path:
        """The video file, or the address with its login."""
        if isinstance(self.url, Path):
            return self.url
        password = None if self.password is None else self.password.get_secret_value()
        return stream_address(self.url.get_secret_value(), self.username, password)


class Config(_Defaults):
    listen: Address = Field(
        default=Listen("127.0.0.1", 8470), description="Serves /metrics, /healthz and /readyz."
    )
    console: Address = Field(default=Listen("127.0.0.1", 8471), description="Serves the console.")
    console_password: Secret = Field(default=None, description="By default, one is made.")
    public_url: PublicUrl | None = Field(
        default=None, description="The console's address as people reach it, for links."
    )
    keep_days: float = Field(default=30, gt=0, le=3650, description="The age limit of evidence.")
    keep_gb: float = Field(default=10, gt=0, le=1e6, description="The disk budget of evidence.")
    heartbeat: HttpAddress | None = Field(
        default=None, description="Fetched every minute while the monitor is scoring."
    )
    data_dir: LocalPath = Field(
        default=Path("prodisc-data"), validate_default=True, description="The monitor's own files."
    )
    model: LocalFile | None = Field(default=None, description="By default, the starter model.")
    clip_weights: LocalFile | None = Field(default=None, description="For a site with no internet.")
    second_look_weights: LocalFile | None = Field(default=None, description="The same, ViT-L/14's.")
    device: Device = Field(default="auto", description="Where CLIP runs.")
    gpus: tuple[Gpu, ...] = Field(default=(), description="This machine's: a watcher for each.")
    watchers: int = Field(
        default=1, ge=1, le=MAX_WATCHERS, description="Local processes that share the cameras."
    )
    cameras: dict[Name, Camera] = Field(
        min_length=1, max_length=MAX_CAMERAS, description="Each camera, by its name."
    )
    rules: tuple[SiteRule, ...] = Field(
        default=(), max_length=MAX_RULES_IN_FILE, description="What to alert on, and who is told."
    )
    notify: tuple[Receiver, ...] = Field(
        default=(), max_length=MAX_RECEIVERS, description="Who is told of alerts."
    )

    @field_validator("console_password")
    @classmethod
    def _is_long_enough(cls, password: SecretStr) -> SecretStr:
        if len(password.get_secret_value().strip()) < MIN_CONSOLE_PASSWORD:
            raise ValueError(f"needs at least {MIN_CONSOLE_PASSWORD} characters")
        return password

    @field_validator("gpus")
    @classmethod
    def _fit_the_device(cls, gpus: tuple[int, ...], info: ValidationInfo) -> tuple[int, ...]:
        if len(set(gpus)) < len(gpus):
            raise ValueError("lists the same GPU twice")
        if gpus and info.data.get("device", "auto") not in ("auto", "cuda"):
            raise ValueError("says where CLIP runs, and so does `device`; keep one")
        return gpus

    @field_validator("watchers")
    @classmethod
    def _fit_the_gpus(cls, watchers: int, info: ValidationInfo) -> int:
        if info.data.get("gpus"):
            raise ValueError("says how many watchers run, and so does `gpus`; keep one")
        return watchers

    @field_validator("notify")
    @classmethod
    def _differ(cls, receivers: tuple[Receiver, ...]) -> tuple[Receiver, ...]:
        return distinct(receivers)

    @field_validator("cameras")
    @classmethod
    def _inherit(cls, cameras: dict[str, Camera], info: ValidationInfo) -> dict[str, Camera]:
        """Each camera gets the file's value for the keys that it does not set."""
        shared = _Defaults.model_fields.keys()
        if not shared <= info.data.keys():
            return cameras  # One of them is wrong, and is being reported.
        for name, own in cameras.items():
            update = {key: info.data[key] for key in shared - own.model_fields_set}
            camera = cameras[name] = own.model_copy(update=update)
            if (camera.armed or camera.watch_when) and not camera.time_zone:
                cause = "has a schedule, so add `time_zone`, such as Europe/Berlin"
                raise mistakes_at([((name,), cause)])
        return cameras

    @model_validator(mode="after")
    def _assign_rules(self) -> Self:
        assignment = RuleAssignment(self.cameras, [each.name for each in self.notify if each.name])
        mistakes = chain(assignment.assign(self.rules), self._hand_out(assignment.by_camera))
        if found := list(islice(mistakes, _MOST_MISTAKES)):
            raise mistakes_at(found)
        return self

    def _hand_out(self, rules: dict[str, list[SiteRule]]) -> Iterator[Mistake]:
        for name, camera in self.cameras.items():
            camera._site_rules = tuple(rules[name])
            if len(rules[name]) > MAX_RULES:
                yield ("cameras", name), f"is under more than the limit of {MAX_RULES} rules"
            elif rules[name] and len(camera.settings(None).phrases) > MAX_PHRASES:
                cause = f"has more than the limit of {MAX_PHRASES} phrases, counting its rules'"
                yield ("cameras", name), cause

    def warnings(self) -> list[str]:
        """About the phrases that the model cannot judge."""
        watched = (phrase for c in self.cameras.values() for phrase in (*c.watch, *c.watch_when))
        ruled = (phrase_advice(each, bool(r.zone)) for r in self.rules for each in r.detect)
        return list(filter(None, dict.fromkeys(chain(map(phrase_advice, watched), ruled))))

    def secrets(self) -> set[str]:
        urls = [c.source for c in self.cameras.values() if isinstance(c.source, str)]
        urls += [self.heartbeat.get_secret_value()] if self.heartbeat else []
        found = {self.console_password.get_secret_value()} if self.console_password else set()
        return found.union(*map(secrets_in, urls), *(each.secrets() for each in self.notify))
