"""Features to scores and alerts."""
