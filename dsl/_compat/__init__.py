"""Every reliance on the insides of JAX or CPython. Each has a test in `tests/compat`."""
