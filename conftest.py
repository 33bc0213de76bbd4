import os

import pytest
from hypothesis import settings

from threadline.system.imports import collector_paused

pytest.register_assert_rewrite("integration.harness_contract", "integration.acp_contract")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

IN_CI = bool(os.environ.get("CI"))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with collector_paused():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if IN_CI and report.skipped:
        report.outcome = "failed"
        report.longrepr = f"CI allows no skips: {report.longrepr}"
    return report
