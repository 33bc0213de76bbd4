"""Wires the parts together and serves the control API."""
