from threadline_cli.main import main

raise SystemExit(main())
