import sys

from tarfold.cli.main import main

sys.exit(main())
