"""Python imports this at the start of every process that a test launches, because conftest.py puts it on the path.

Importing torch makes so many objects that a third of a short process goes into garbage collection, half of that at
exit. So these processes collect less often, and not at exit. Exit handlers run as usual.
"""

import atexit
import gc

gc.set_threshold(200_000)
atexit.register(gc.freeze)
