"""A cloned policy with its networks, and `adapt`."""
