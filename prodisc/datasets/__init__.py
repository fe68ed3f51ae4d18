"""Labelled videos and their features. The running service never imports this."""
