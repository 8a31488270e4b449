"""Every run is alike: Hypothesis draws the same examples, and the kernel cache starts empty and is not the user's."""

import os
import tempfile

from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")


def pytest_configure(config):
    if not hasattr(config, "workerinput"):  # xdist's workers inherit the folder, as do the processes that tests start
        folder = tempfile.TemporaryDirectory(prefix="tcomp-kernels-")
        config.add_cleanup(folder.cleanup)
        os.environ["TCOMP_CACHE_DIR"] = folder.name
        os.environ.pop("TCOMP_NO_CACHE", None)
        os.environ["UCX_TLS"] = "self,sm"  # MPI then uses shared memory alone, and opens no port
