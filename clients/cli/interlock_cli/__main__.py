import sys

from interlock_cli.main import main

sys.exit(main())
