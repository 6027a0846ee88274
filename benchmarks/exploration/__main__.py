"""Entry point of ``python -m benchmarks.exploration``."""

import os
import sys

if __name__ == "__main__":
    # BLAS and torch read these when first imported. Worker processes inherit them.
    for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ[variable] = "1"

    from benchmarks.exploration.cli import main

    sys.exit(main())
