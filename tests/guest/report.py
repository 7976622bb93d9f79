"""A pytest plugin that prints each failure at once, since a guest may not live to the summary."""

import pytest


@pytest.hookimpl(trylast=True)
def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if report.when == "call":
        print(f" {report.duration:.0f} s", end="", flush=True)
    if report.failed:
        print(f"\n{report.longreprtext}\n{report.capstderr}", flush=True)


def pytest_collectreport(report: pytest.CollectReport) -> None:
    if report.failed:
        print(report.longreprtext, flush=True)
