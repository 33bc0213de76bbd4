"""Moves each thread forward: its worker, its agent process and its change summaries."""
