"""The manual says what the code does."""

import re
import tomllib

from tests.reference import DOCS, pages
from threadline.core.config import Config, keys, parse_config
from threadline.core.states import TRANSITIONS


def page(name):
    return (DOCS / name).read_text(encoding="utf-8")


def test_the_references_are_current():
    for name, text in pages().items():
        assert page(name) == text, "run: make docs"


def test_the_settings_are_listed_with_their_defaults():
    toml = re.search(r"```toml\n(.*?)```", page("configuration.md"), re.S)[1]
    assert parse_config(toml.encode(), "") == Config()
    listed = [f"{name}.{key}" for name, section in tomllib.loads(toml).items() for key in section]
    assert listed == keys()


def test_the_table_of_states_is_the_codes():
    for state, onward in TRANSITIONS.items():
        row = rf"\| `{state}` \|.*\| {', '.join(f'`{name}`' for name in onward)} \|"
        assert not onward or re.search(row, page("messages.md"))


def test_every_route_is_listed(world):
    routes = {f"{one.method} {re.sub(':[^}]+', '', one.path)}" for one in world.app.routes}
    listed = re.findall(r"^\| `([A-Z]+ /\S+)`", page("api.md"), re.M)
    assert set(listed) == routes


def test_links_lead_somewhere():
    for path in [*DOCS.glob("*.md"), DOCS.parent / "README.md"]:
        for target in re.findall(r"\]\((?!https:)([^)#]+)", path.read_text(encoding="utf-8")):
            assert (path.parent / target).exists(), f"{path.name}: {target}"


def test_every_code_is_listed():
    sources = (
        path for name in ("threadline", "cli") for path in (DOCS.parent / name).rglob("*.py")
    )
    made = r'(?:code=|Error\(|failed\(|cancelled\(|_pause\(|_poll\()\s*"([a-z_]+)",'
    codes = {code for path in sources for code in re.findall(made, path.read_text("utf-8"))}
    unseen = {"daemon_outdated", "tmux_too_old"}  # Dealt with on the way.
    assert codes - unseen <= set(re.findall(r"`(\w+)`", page("codes.md")))
