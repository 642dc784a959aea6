"""Workers, leases and the broker."""
