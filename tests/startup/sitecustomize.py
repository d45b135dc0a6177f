"""Make Python collect garbage less often, in the suite's workers and in every process that a test starts.

With the default settings, a process that imports torch and makes an optimizer spends over a third of its time
searching those modules for garbage, first during the imports and again at exit.
This file is alone in its folder, because `tests/conftest.py` adds the folder to PYTHONPATH.
"""

import atexit
import gc
import os
import sysconfig

gc.set_threshold(50_000)
atexit.register(gc.freeze)

# This file hides the one that some installations of Python rely on, such as Homebrew's and that of .ci/wine.
hidden = os.path.join(sysconfig.get_path("stdlib"), "sitecustomize.py")
if __name__ == "sitecustomize" and os.path.exists(hidden):
    with open(hidden, "rb") as file:
        exec(compile(file.read(), hidden, "exec"), {"__name__": __name__, "__file__": hidden})
