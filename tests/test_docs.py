"""The manual says what the code does."""

import re
import tomllib

from tests.reference import DOCS, REFERENCE, pages
from threadline.core.config import Config, keys, parse_config
from threadline.core.states import TRANSITIONS

PROJECT = DOCS.parent
MANUAL = [PROJECT / "README.md", *DOCS.rglob("*.md")]


def page(name):
    return (REFERENCE / name).read_text(encoding="utf-8")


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


def links(path):
    """Each local link's file and anchor."""
    found = re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", path.read_text("utf-8"))
    return [((path.parent / file).resolve() if file else path, anchor) for file, anchor in found]


def anchors(path):
    prose = re.sub(r"```.*?```", "", path.read_text("utf-8"), flags=re.S)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_to_a_file_and_a_heading():
    broken = [
        f"{path.name}: {target.name}#{anchor}"
        for path in MANUAL
        for target, anchor in links(path)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    readme, *others = (path.resolve() for path in MANUAL)
    assert set(others) <= {target for target, _ in links(readme)}


def sources():
    paths = (path for name in ("threadline", "cli") for path in (PROJECT / name).rglob("*.py"))
    return "\n".join(path.read_text("utf-8") for path in paths)


def test_the_pages_that_the_code_names_exist():
    named = set(re.findall(r"\bdocs/[\w/-]+\.md", sources()))
    assert named and [name for name in named if not (PROJECT / name).exists()] == []


def test_every_code_is_listed():
    made = r'(?:code=|Error\(|failed\(|cancelled\(|_pause\(|_poll\()\s*"([a-z_]+)",'
    codes = set(re.findall(made, sources()))
    unseen = {"daemon_outdated", "tmux_too_old"}  # Dealt with on the way.
    assert codes - unseen <= set(re.findall(r"`(\w+)`", page("codes.md")))
