"""`align` and `validate`: from users' logs to an alignment, and from that to a translator."""
