"""What all harnesses share: stored cursors, claims on an input, and declared access levels."""

import pytest

from threadline.core.errors import UsageError
from threadline.core.models import Profile
from threadline.harness.base import Files
from threadline.harness.builtin import HARNESSES
from threadline.harness.claude.hook_events import HookCursor
from threadline.harness.codex.cursor import ServerCursor


def test_a_cursor_that_release_0_1_0_stored_in_mid_turn_is_read_and_stored_again():
    config = {"servers": ["db"], "features": [], "instruction_files": []}
    config |= {"approval_policy": "never", "sandbox": {}}
    codex = ServerCursor.model_validate({"theirs": config, "run": {"id": "t", "handoff": "abc"}})
    claude = HookCursor.model_validate({"handoff": "abc"})
    assert (codex.config.servers, codex.run.input_id, claude.input_id) == (["db"], "abc", "abc")
    for cursor in (codex, claude):
        assert type(cursor).model_validate(cursor.model_dump()) == cursor


def test_two_cursors_share_no_state():
    ServerCursor().turns["thread"] = "turn"
    assert ServerCursor().turns == {}


def test_an_input_is_withdrawn_only_if_no_script_has_claimed_it(tmp_path):
    files = Files(tmp_path, "l-1")
    files.folder.mkdir(parents=True)
    files.claim("taken").touch()
    assert not files.withdraw("taken")
    assert files.withdraw("waiting") and files.withdraw("waiting")


@pytest.mark.parametrize("name", HARNESSES)
@pytest.mark.parametrize("access", ["read", "edit", "full"])
def test_a_harness_enforces_exactly_the_access_levels_that_it_declares(name, access):
    harness, profile = HARNESSES[name], Profile(folder="/", harness=name)
    if access in harness.capabilities.access_levels:
        assert harness.limit(profile, access).access == access
    else:
        with pytest.raises(UsageError, match="can't enforce"):
            harness.limit(profile, access)
