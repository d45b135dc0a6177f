"""Make Python collect garbage less often, in the suite's workers and in every process that a test starts.

With the default settings, a process that imports torch and makes an optimizer spends over a third of its time
searching those modules for garbage, first during the imports and again at exit.
This file is alone in its folder, because `tests/conftest.py` adds the folder to PYTHONPATH.
"""

import atexit
import gc

gc.set_threshold(50_000)
atexit.register(gc.freeze)
