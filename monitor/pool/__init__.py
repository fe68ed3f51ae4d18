"""Runs the watchers, as local processes or Ray actors, and shares the cameras among them."""
