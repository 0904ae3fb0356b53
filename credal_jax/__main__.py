"""`python -m credal_jax` is the `credal-jax` command."""

import sys

from credal_jax.cli.main import main

sys.exit(main())
