"""Cameras to segments: sources, reconnecting, decoding, tamper checks and clips."""
