"""`python -m jaxrecon`."""

import sys

from jaxrecon.cli import main

sys.exit(main())
