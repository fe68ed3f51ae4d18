"""The console: where people watch the cameras, review alerts and give verdicts."""

from monitor.web.server import Console

__all__ = ["Console"]
