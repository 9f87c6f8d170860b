"""`python -m tarfold.cli`."""

import sys

from tarfold.cli.main import main

sys.exit(main())
