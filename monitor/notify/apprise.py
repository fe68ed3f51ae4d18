"""Mail, Slack, Telegram, ntfy and the like, through Apprise."""

import apprise
from apprise.attachment.memory import AttachMemory

from monitor.config import Receiver
from monitor.notify import wording
from monitor.notify.sink import RejectedError, Sink, SinkContext
from monitor.store import Alert, Kind


class Apprise(Sink):
    def __init__(self, receiver: Receiver, context: SinkContext) -> None:
        super().__init__(receiver, context)
        # With no pictures of Apprise's own, which a mail or chat app would fetch from outside.
        asset = apprise.AppriseAsset(
            app_id="ProDisc Monitor",
            app_desc="ProDisc Monitor",
            async_mode=False,
            image_url_mask="",
            image_url_logo="",
        )
        self._apprise = apprise.Apprise(receiver.url, asset=asset)

    def send(self, alert: Alert) -> None:
        is_firing = alert.ended_at is None
        if not is_firing and alert.kind in (Kind.ANOMALY, Kind.TEST):
            return  # One event should make a phone ring once.
        jpeg = self._context.snapshot(alert.id)
        picture = AttachMemory(jpeg, name="snapshot.jpg", mimetype="image/jpeg") if jpeg else None
        if not self._apprise.notify(
            title=wording.title(alert),
            body=wording.text(alert, self._context.config),
            body_format=apprise.NotifyFormat.TEXT,
            notify_type=apprise.NotifyType.WARNING if is_firing else apprise.NotifyType.INFO,
            attach=picture,
        ):
            raise RejectedError("the service is unreachable, or refused it")
