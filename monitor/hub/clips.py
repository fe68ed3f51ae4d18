"""Stores one camera's clips. Alerts that overlap share a file, under the newest one's id."""

import logging
from collections import deque
from collections.abc import Container

from monitor import messages
from monitor.hub.alerts import OpenAlerts
from monitor.store.evidence import EvidenceFiles, Piece

RECENT_CLIPS = 128

log = logging.getLogger(__name__)


class Clips:
    def __init__(self) -> None:
        # These alerts take no other clip: a later watcher's would not show the onset.
        self.whole: deque[str] = deque(maxlen=RECENT_CLIPS)
        self._recording: set[str] = set()  # alerts with only a lead-in

    def keep(
        self,
        message: messages.Clip | messages.LeadIn | messages.NoClip,
        refused: Container[str],
        evidence: EvidenceFiles,
        alerts: OpenAlerts,
    ) -> None:
        if isinstance(message, messages.NoClip):
            self._go_without(message, evidence, alerts)
            return
        clip = message.clip if isinstance(message, messages.LeadIn) else message
        ids = [id for id in (*clip.shared_with, clip.id) if id not in refused]
        if not (ids := [id for id in ids if id not in self.whole]):
            return
        newest, is_whole = ids[-1], clip is message  # No alert then outlasts the file.
        evidence.save(newest, Piece.CLIP if is_whole else Piece.LEAD_IN, clip.mp4)
        for id in ids:
            shared = None if id == newest else newest
            alerts.amend(id, clip_started_at=clip.started_at, clip_codec=clip.codec, clip_id=shared)
            if is_whole:
                self.whole.append(id)
                self._recording.discard(id)
                evidence.finish_clip(id, shared)
            else:
                self._recording.add(id)

    def finish_all(self, evidence: EvidenceFiles) -> None:
        """The camera has left its watcher, so the lead-ins are all that there will be."""
        while self._recording:
            evidence.finish_clip(self._recording.pop())

    def _go_without(
        self, lost: messages.NoClip, evidence: EvidenceFiles, alerts: OpenAlerts
    ) -> None:
        if lost.id in self.whole:
            return
        log.error("camera %r: no whole clip of id=%s: %s", lost.camera, lost.id, lost.reason)
        alerts.amend(lost.id, clip_fault=lost.reason)
        self._recording.discard(lost.id)
        if lost.is_lead_in_masked:
            evidence.finish_clip(lost.id)
        else:
            evidence.discard(lost.id, Piece.LEAD_IN)
