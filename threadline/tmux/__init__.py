"""Panes and paste, on libtmux."""
