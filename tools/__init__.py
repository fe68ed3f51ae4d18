"""Builds the starter model and the int8 ranges. It is not installed."""
