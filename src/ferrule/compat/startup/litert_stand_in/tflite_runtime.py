"""A spawned worker finds this on its parent's `sys.path`. It makes way for the stand-in."""

import sys

from ferrule.compat.litert import install

del sys.modules[__name__]
install()
