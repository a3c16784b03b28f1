"""`python -m parallel_la.cli`."""

import sys

from parallel_la.cli import main

sys.exit(main())
