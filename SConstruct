"""scons -j8 targets=gfx942,gfx950 ops=gemm; also dtypes=, manifests=, out= and cache=."""

import inspect
import sys
from pathlib import Path

from SCons.Script import ARGUMENTS

# In a checkout, the package beside this file is the one to use. SCons gives no __file__, and under
# -f its own folders are the current one.
sys.path.insert(0, str(Path(inspect.getfile(inspect.currentframe())).resolve().with_name("python")))

from kerndex.build.graph import declare

declare(ARGUMENTS)
