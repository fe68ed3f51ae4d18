"""The detector: video -> segments -> features -> scores -> alerts."""
