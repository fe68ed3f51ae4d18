"""Alerts to receivers, through one durable outbox."""
