"""Durable threads for coding agents. The public Python interface is `threadline.client`."""

__version__ = "0.2.0"
