"""Starting the service when launchctl or systemctl is busy, refuses or hangs."""

import pytest

from threadline.daemon import service
from threadline.home import Home

# After a bootout, the job stays loaded for two more calls.
SLOW_TO_UNLOAD = """
case $1 in
bootout) echo 2 >"$HOME/unloading" ;;
bootstrap)
    read -r left <"$HOME/unloading" || left=0
    [ "$left" = 0 ] && exit 0
    echo $((left - 1)) >"$HOME/unloading"
    echo "Bootstrap failed: 5: Input/output error" >&2
    exit 5
esac
"""


@pytest.fixture
def service_with(tmp_path, monkeypatch):
    """Makes a service whose manager is that script. The script's calls are listed in `calls`."""

    def make(script, platform="darwin"):
        for name in ("launchctl", "systemctl"):
            (tmp_path / name).write_text(f'#!/bin/sh\necho "$1" >>"$HOME/calls"\n{script}\n')
            (tmp_path / name).chmod(0o755)
        return service.service_for(Home(tmp_path / "home"), {}, platform)

    for name in ("HOME", "PATH", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    return make


@pytest.mark.parametrize("uninstalled", [False, True])
def test_a_reinstall_waits_for_launchd_to_unload_the_job(service_with, tmp_path, uninstalled):
    job = service_with(SLOW_TO_UNLOAD)
    assert job.install() is None
    if uninstalled:
        assert job.uninstall() is None
    assert job.install() is None
    assert (tmp_path / "calls").read_text().split() == ["bootstrap", "bootout", *["bootstrap"] * 3]


def test_another_refusal_is_reported_at_once(service_with, tmp_path):
    assert service_with("echo No such domain >&2; exit 125").install() == "No such domain"
    assert (tmp_path / "calls").read_text().split() == ["bootstrap"]


def test_a_job_that_never_unloads_is_given_up_on(service_with, monkeypatch):
    monkeypatch.setattr(service, "RETRY_TIMEOUT", 0.1)
    assert service_with("echo Still busy >&2; exit 5").install() == "Still busy"


@pytest.mark.parametrize(("platform", "name"), [("darwin", "launchctl"), ("linux", "systemctl")])
def test_a_manager_that_hangs_is_given_up_on(service_with, monkeypatch, platform, name):
    monkeypatch.setattr(service, "COMMAND_TIMEOUT", 0.1)
    job = service_with("exec /bin/sleep 60", platform)
    assert job.install() == job.uninstall() == f"{name} didn't answer within 0.1 s"
