"""Random draws. `dsl.random` has the keys and the basic distributions."""
