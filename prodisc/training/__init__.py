"""Trains the head with MIL and PIDE. The running service never imports this."""
