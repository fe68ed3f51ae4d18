"""The detector: video -> segments -> features -> scores -> alerts."""

__version__ = "0.1.0"
