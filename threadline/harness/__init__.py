"""The programs that run agents, behind the interface in `base`."""
