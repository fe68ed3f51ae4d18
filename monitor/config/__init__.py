"""The camera file."""

from monitor.config.loading import load_config
from monitor.config.receivers import Receiver
from monitor.config.rules import Priority
from monitor.config.schema import Camera, Config
from monitor.config.values import Listen

__all__ = ["Camera", "Config", "Listen", "Priority", "Receiver", "load_config"]
