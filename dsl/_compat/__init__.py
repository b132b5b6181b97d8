"""Every reliance on the insides of JAX or CPython. `tests/compat` tests each one."""
