from deepaction.cli import main

raise SystemExit(main())
