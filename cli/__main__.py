"""Runs the command as `python -m threadline_cli`."""

from threadline_cli.main import main

raise SystemExit(main())
