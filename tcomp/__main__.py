import sys

from tcomp.cli import main

sys.exit(main())
