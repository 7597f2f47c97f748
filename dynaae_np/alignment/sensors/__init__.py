"""Model each of the target's sensors from the source's state, and invert that model."""
