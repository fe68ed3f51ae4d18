"""Video to segments: reading, cutting by time, masks and motion."""
