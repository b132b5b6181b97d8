"""The entry point of pytest's `--dsl` flags. It lives outside `dsl` so that a run without them imports no JAX."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("dsl", "shape and dtype checking")
    group.addoption("--dsl-check", action="store_true", help="check each function with a tensor annotation, as a test")
    group.addoption("--dsl-strict", action="store_true", help="the same, but fail on a warning or anything not proved")
    group.addoption("--dsl-no-cache", action="store_true", help="neither read nor write .dsl_cache")
    group.addoption(
        "--dsl-observe",
        action="append",
        metavar="PACKAGE",
        help="prove for all sizes the calls that the tests make to this package's annotated functions",
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.option.dsl_check or config.option.dsl_strict:
        from dsl._cli.pytest_plugin import Plugin

        config.pluginmanager.register(Plugin(config), "dsl-check")


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session: pytest.Session) -> None:
    # After collection, since a test module may set JAX's environment variables before it imports JAX.
    if packages := session.config.option.dsl_observe:
        from dsl._cli.observing.plugin import Plugin

        session.config.pluginmanager.register(Plugin(session.config, packages), "dsl-observe")
