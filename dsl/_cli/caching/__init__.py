"""`.dsl_cache`: the reports on each file, with everything that they depend on."""
