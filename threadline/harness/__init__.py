"""Adapters for the programs that run agents. Start with `base`, which says how to add one."""
