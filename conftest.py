import os

import jax
import pytest

import dsl

# Virtual devices for the tests and the examples of sharding. Everything else runs on the first.
jax.config.update("jax_num_cpu_devices", 8)

# On a GPU, the tests' processes share its memory, and f32 products are held to NumPy's precision.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
if jax.default_backend() != "cpu":
    jax.config.update("jax_default_matmul_precision", "highest")

# A rule for warnings that crashes must not pass for a quiet one, in a child process either.
os.environ["DSL_STRICT_RULES"] = "1"


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace):
    doctest_namespace.update(dsl=dsl)
