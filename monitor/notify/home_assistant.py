"""Each camera's MQTT topics, and the entries that show them in Home Assistant."""

import hashlib
import json
import re
from collections.abc import Iterable

from monitor.store import Kind

SENSORS = {Kind.ANOMALY: ("Anomaly", "safety"), Kind.OFFLINE: ("Blind", "problem")}


def slug(name: str) -> str:
    """One level of a topic. A name that had to be changed gets a digest, so that none collide."""
    plain = re.sub(r"[^A-Za-z0-9_-]+", "_", name)
    return plain if plain == name else f"{plain}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def own_entries(root: str) -> str:
    """The subscription that matches every entry of the monitor with this root topic."""
    return f"homeassistant/+/{slug(root)}/+/config"


def entries(root: str, cameras: Iterable[str]) -> dict[str, str]:
    """Each discovery topic, with its payload."""
    found = {}
    for camera in cameras:
        topic, device = f"{root}/{slug(camera)}", f"{slug(root)}_{slug(camera)}"
        entities = [
            (
                "binary_sensor",
                kind.value,
                name,
                {"state_topic": f"{topic}/{kind}", "device_class": c},
            )
            for kind, (name, c) in SENSORS.items()
        ]
        entities.append(("image", "snapshot", "Last alert", {"image_topic": f"{topic}/snapshot"}))
        for component, key, name, details in entities:
            shared = {
                "name": name,
                "unique_id": f"{device}_{key}",
                "availability_topic": f"{root}/availability",
                "device": {"identifiers": [device], "name": camera, "model": "ProDisc Monitor"},
            }
            place = f"homeassistant/{component}/{slug(root)}/{slug(camera)}_{key}/config"
            found[place] = json.dumps(shared | details)
    return found
