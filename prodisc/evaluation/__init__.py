"""Measures a model against labelled videos."""
