"""`make bench`: our time beside each peer's. The exit status is 1 if a goal is missed."""

import os
import platform
import sys

import jax

from benchmarks import building, calls, compiled_gpt2, eager_operators, first_call, starting
from benchmarks.timing import show

print(
    f"Python {platform.python_version()}, JAX {jax.__version__}, {jax.devices()[0].device_kind}, {os.cpu_count()} cores"
)
sys.exit(show(calls.rows, eager_operators.rows, building.rows, compiled_gpt2.rows, starting.rows, first_call.rows))
