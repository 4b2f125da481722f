import sys

from emberboost.cli import main

sys.exit(main())
