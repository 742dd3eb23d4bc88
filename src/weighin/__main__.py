import sys

from weighin.cli.main import main

sys.exit(main())
