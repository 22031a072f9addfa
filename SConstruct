"""scons -j8 targets=gfx942,gfx950 ops=gemm; also dtypes=, manifests=, out= and cache=."""

import sys

from SCons.Script import ARGUMENTS, File

# In a checkout, the package beside this file is the one to use.
sys.path.insert(0, File("SConstruct").srcnode().dir.Dir("python").abspath)

from kerndex.build.graph import declare

declare(ARGUMENTS)
