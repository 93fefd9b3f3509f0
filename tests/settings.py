"""The real settings, on a state folder of this test process's own."""

import atexit
import os
import tempfile
from pathlib import Path

from jobs.runner.files.workspace import remove_tree

for name in [name for name in os.environ if name.startswith("GPUYARD_")]:
    del os.environ[name]
os.environ.pop("REDIS_URL", None)
# Never the operator's DATABASE_URL by accident: tests name their server on purpose.
os.environ["DATABASE_URL"] = os.environ.get("TEST_DATABASE_URL", "")
os.environ["GPUYARD_HOME"] = tempfile.mkdtemp(prefix="gpuyard-test-")
atexit.register(remove_tree, Path(os.environ["GPUYARD_HOME"]))

from portal.settings import *  # noqa: E402, F403

# For benchmarks. With no name SQLite's would be in memory, which no portal's is.
if not os.environ["DATABASE_URL"]:
    DATABASES["default"]["TEST"] = {"NAME": f"{os.environ['GPUYARD_HOME']}/bench.db"}  # noqa: F405
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
SIMULATED_GPUS = 4
LOCAL_CPUS = 8
LOCAL_MEMORY_MIB = 32768
TIME_ZONE = "Europe/Berlin"
WHITENOISE_AUTOREFRESH = True  # Or each test's client would list all static files first.
