import sys

from kerndex.cli import main

sys.exit(main())
