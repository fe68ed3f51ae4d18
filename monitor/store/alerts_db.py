"""`alerts.db`: the alerts, their score curves, and the notifications that are yet to be sent."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.store.alert import Alert, Kind, Verdict
from monitor.store.database import Database, Statement
from prodisc.features import Floats

MAX_ALERTS = 250_000

# Oldest first. To change the schema add a script; never edit one.
MIGRATIONS = (
    """
    CREATE TABLE alerts (
        seq INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        record TEXT NOT NULL,  -- JSON, from which the next columns are copied for searching
        camera TEXT AS (json_extract(record, '$.camera')) STORED,
        kind TEXT AS (json_extract(record, '$.kind')) STORED,
        started_at REAL AS (json_extract(record, '$.started_at')) STORED,
        ended_at REAL AS (json_extract(record, '$.ended_at')) STORED,
        verdict TEXT AS (json_extract(record, '$.verdict')) STORED
    );
    CREATE INDEX alerts_by_camera ON alerts (camera);
    CREATE INDEX alerts_by_start ON alerts (started_at);
    CREATE INDEX alerts_by_verdict ON alerts (verdict, kind);
    CREATE INDEX alerts_open ON alerts (seq) WHERE ended_at IS NULL;

    CREATE TABLE curves (id TEXT PRIMARY KEY, points BLOB NOT NULL);
    CREATE TRIGGER curve_goes_too AFTER DELETE ON alerts BEGIN
        DELETE FROM curves WHERE id = old.id;
    END;

    CREATE TABLE receivers (key TEXT PRIMARY KEY, name TEXT NOT NULL);
    CREATE TABLE outbox (
        receiver TEXT NOT NULL,
        id TEXT NOT NULL,
        state TEXT NOT NULL,
        record TEXT NOT NULL,
        UNIQUE (receiver, id, state)
    )
    """,
    """
    -- Alerts whose training example is behind their verdict. The triggers make both one commit.
    CREATE TABLE unarchived (seq INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL);
    CREATE TRIGGER verdict_added AFTER INSERT ON alerts WHEN new.verdict IS NOT NULL BEGIN
        INSERT INTO unarchived (id) VALUES (new.id);
    END;
    CREATE TRIGGER verdict_changed AFTER UPDATE ON alerts WHEN new.verdict IS NOT old.verdict BEGIN
        INSERT INTO unarchived (id) VALUES (new.id);
    END
    """,
    """
    ALTER TABLE receivers ADD COLUMN url_digest TEXT;
    ALTER TABLE receivers ADD COLUMN host_digest TEXT;
    UPDATE receivers SET url_digest = key;
    ALTER TABLE outbox ADD COLUMN delivered TEXT NOT NULL DEFAULT ''
    """,
    """
    ALTER TABLE alerts ADD COLUMN event TEXT AS (json_extract(record, '$.event'));
    CREATE INDEX alerts_by_event ON alerts (event) WHERE event IS NOT NULL
    """,
)

Curve = tuple[NDArray[np.float64], Floats]  # Unix times and scores

_POINT = np.dtype([("time", "<f8"), ("score", "<f4")])
_UNREVIEWED = f"verdict IS NULL AND kind = '{Kind.ANOMALY}'"
_SAVE = """INSERT INTO alerts (id, record) VALUES (?, ?)
    ON CONFLICT (id) DO UPDATE SET record = excluded.record"""
_TRIM = "DELETE FROM alerts WHERE seq <= (SELECT max(seq) FROM alerts) - ?"


class Alerts:
    def __init__(self, database: Database) -> None:
        self._database = database
        # With each write's ticket. On a full disk, a verdict holds before it can be written.
        self._verdicts: dict[str, tuple[int, Verdict | None]] = {}

    def save(self, alert: Alert, *along: Statement) -> int:
        """Add or replace it, in one transaction with `along`. Returns the write's ticket."""
        return self._database.write(
            (_SAVE, (alert.id, alert.to_json())), (_TRIM, (MAX_ALERTS,)), *along
        )

    def amend(self, id: str, **changes: str | float | None) -> None:
        """Change some fields of a stored alert, whatever the others have become."""
        change = "UPDATE alerts SET record = json_set(record, ?, ?) WHERE id = ?"
        statements = ((change, (f"$.{key}", new, id)) for key, new in changes.items())
        ticket = self._database.write(*statements)
        if "verdict" in changes:
            verdict = Verdict(str(changes["verdict"])) if changes["verdict"] else None
            self._verdicts = self._unwritten_verdicts() | {id: (ticket, verdict)}

    def get(self, id: str) -> Alert | None:
        self._database.wait()
        return next(iter(self._select("id = ?", id)), None)

    def find(
        self,
        camera: str | None = None,
        since: float | None = None,
        until: float | None = None,
        verdict: Verdict | Literal["unreviewed"] | None = None,
        kind: Kind | None = None,
        before: int | None = None,
        limit: int = 50,
        event: str | None = None,
    ) -> list[Alert]:
        """Newest first. For the next page, pass the last alert's `seq` as `before`."""
        filters = {
            "camera = ?": camera,
            "started_at >= ?": since,
            "started_at < ?": until,
            "verdict = ?": None if verdict == "unreviewed" else verdict,
            "kind = ?": kind,
            "event = ?": event,
            "seq < ?": before,
        }
        given = {test: value for test, value in filters.items() if value is not None}
        tests = " AND ".join([_UNREVIEWED if verdict == "unreviewed" else "TRUE", *given])
        return self._select(f"{tests} ORDER BY seq DESC LIMIT ?", *given.values(), limit)

    def events(self) -> list[str]:
        """The events and phrases that have an alert."""
        query = "SELECT DISTINCT event FROM alerts WHERE event IS NOT NULL ORDER BY event"
        return [event for [event] in self._database.read(query)]

    def false_alarms(self, camera: str, limit: int) -> list[str]:
        """The ids of a camera's newest, oldest first."""
        unwritten = [alert for id in self._unwritten_verdicts() if (alert := self.get(id))]
        written = self.find(camera, verdict=Verdict.FALSE, kind=Kind.ANOMALY, limit=limit)
        wanted = camera, Kind.ANOMALY, Verdict.FALSE
        ids = {a.seq: a.id for a in written + unwritten if (a.camera, a.kind, a.verdict) == wanted}
        return [ids[seq] for seq in sorted(ids)[-limit:]]

    def unarchived(self) -> list[tuple[int, str]] | None:
        """Each change of a verdict, with its alert's id. None while writes are held up."""
        if not self._database.wait():
            return None
        return self._database.read("SELECT seq, id FROM unarchived ORDER BY seq")

    def mark_unarchived(self, id: str) -> None:
        judged = "SELECT id FROM alerts WHERE id = ? AND verdict IS NOT NULL"
        self._database.write((f"INSERT INTO unarchived (id) {judged}", (id,)))

    def mark_archived(self, change: int) -> None:
        self._database.write(("DELETE FROM unarchived WHERE seq = ?", (change,)))

    def still_open(self) -> list[Alert]:
        return self._select("ended_at IS NULL ORDER BY seq")

    def unreviewed(self) -> int:
        return int(self._database.read(f"SELECT count(*) FROM alerts WHERE {_UNREVIEWED}")[0][0])

    def save_curve(self, id: str, times: NDArray[np.float64], scores: Floats) -> None:
        points = np.empty(len(times), _POINT)
        points["time"], points["score"] = times, scores
        self._database.write(("REPLACE INTO curves VALUES (?, ?)", (id, points.tobytes())))

    def curve(self, id: str) -> Curve:
        found = self._database.read("SELECT points FROM curves WHERE id = ?", id)
        points = np.frombuffer(found[0][0] if found else b"", _POINT)
        return points["time"], points["score"]

    def _select(self, condition: str, *parameters: object) -> list[Alert]:
        newer = {id: verdict for id, (_, verdict) in self._unwritten_verdicts().items()}
        query = f"SELECT seq, record FROM alerts WHERE {condition}"
        found = self._database.read(query, *parameters)
        alerts = ((seq, Alert.from_json(record)) for seq, record in found)
        return [replace(a, seq=seq, verdict=newer.get(a.id, a.verdict)) for seq, a in alerts]

    def _unwritten_verdicts(self) -> dict[str, tuple[int, Verdict | None]]:
        written = self._database.written
        return {id: given for id, given in self._verdicts.items() if given[0] > written}


class StoredReceiver(NamedTuple):
    """Enough to know a receiver again. Its URL is a secret, so only digests are kept."""

    name: str
    url_digest: str
    host_digest: str | None  # Format 1 did not record it.


class StoredOutbox:
    """The messages that wait, under their receivers' keys."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.wait = database.wait

    def receivers(self) -> dict[str, StoredReceiver]:
        """By key, as last set."""
        rows = self._database.read("SELECT key, name, url_digest, host_digest FROM receivers")
        return {key: StoredReceiver(*rest) for key, *rest in rows}

    def rekey(self, old: str, new: str) -> None:
        """A receiver that was renamed or corrected keeps its messages."""
        self._database.write(
            ("UPDATE OR IGNORE outbox SET receiver = ?2 WHERE receiver = ?1", (old, new)),
            ("UPDATE OR IGNORE receivers SET key = ?2 WHERE key = ?1", (old, new)),
        )

    def set_receivers(self, receivers: Mapping[str, StoredReceiver]) -> None:
        """The messages of any other key are dropped."""
        insert = "INSERT INTO receivers VALUES (?, ?, ?, ?)"
        self._database.write(
            ("DELETE FROM receivers", ()),
            *((insert, (key, *receiver)) for key, receiver in receivers.items()),
            ("DELETE FROM outbox WHERE receiver NOT IN (SELECT key FROM receivers)", ()),
        )

    def waiting(self, key: str) -> list[tuple[Alert, set[str]]]:
        """Each message, with the recipients that have it already."""
        query = "SELECT record, delivered FROM outbox WHERE receiver = ? ORDER BY rowid"
        rows = self._database.read(query, key)
        return [(Alert.from_json(record), set(delivered.split())) for record, delivered in rows]

    def adding(self, keys: Iterable[str], alert: Alert) -> list[Statement]:
        """The writes to make along with the alert's own, so that a crash keeps both or neither."""
        row = alert.id, alert.state, alert.to_json()
        return [("REPLACE INTO outbox VALUES (?, ?, ?, ?, '')", (key, *row)) for key in keys]

    def set_delivered(self, key: str, alert: Alert, recipients: Iterable[str]) -> None:
        query = "UPDATE outbox SET delivered = ? WHERE receiver = ? AND id = ? AND state = ?"
        self._database.write((query, (" ".join(recipients), key, alert.id, alert.state)))

    def remove(self, key: str, alert: Alert) -> int:
        query = "DELETE FROM outbox WHERE receiver = ? AND id = ? AND state = ?"
        return self._database.write((query, (key, alert.id, alert.state)))
