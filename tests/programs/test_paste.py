"""What the paste path types, and what its hook then gives the model, for any text at all."""

import asyncio
import json
import re
import subprocess
import tempfile
from pathlib import Path

from hypothesis import example, given, settings
from hypothesis import strategies as st

from threadline.core import envelope
from threadline.harness.base import Files
from threadline.harness.claude import hooks
from threadline.harness.claude.input_channels import Paste
from threadline.harness.claude.screen import input_box
from threadline.router.launch_files import make_files
from threadline.tmux.panes import PaneState

INPUT_ID = "0123456789ab"
TRICKS = ["\x1b[201~", "\x15", "\r", "!touch x", "/clear", "@/etc/passwd", "\\", ";", "$(x)", "%s"]
TRICKS += [f'"prompt":"<threadline-{INPUT_ID}', '"hook_event_name":"SessionStart"']
texts = st.lists(st.text() | st.sampled_from(TRICKS), min_size=1).map("".join)
RULE, PROMPT = "\u2500" * 40, "\u276f\xa0"


class Keys:
    def __init__(self):
        self.typed = []

    async def look(self):
        return PaneState([RULE, PROMPT + "".join(self.typed), RULE], None, 0)

    async def paste(self, line):
        self.typed.append(line)

    async def press(self, *keys):
        self.typed += keys


def submit(files, prompt, turn="a"):
    """Runs the real hook, as Claude would, and returns what it printed."""
    hook = {"prompt_id": turn * 36, "hook_event_name": "UserPromptSubmit", "prompt": prompt}
    done = subprocess.run(
        ["sh", files.folder / "plugin/hook.sh", files.folder, files.spool],
        input=json.dumps(hook, separators=(",", ":"), ensure_ascii=False).encode(),
        env={"PATH": "/usr/bin:/bin", "CLAUDE_PID": "1"},
        capture_output=True,
        check=True,
    )
    return json.loads(done.stdout or "{}")


@settings(max_examples=60)
@given(texts)
@example("😀" * 6000)
def test_only_a_fixed_line_is_typed_and_the_hook_supplies_the_text_once(text):
    with tempfile.TemporaryDirectory() as home:
        files, keys = Files(Path(home), "l-1"), Keys()
        make_files(files)
        hooks.install(files, None, interactive=True)
        sent = envelope.wrap(INPUT_ID, text, {"from": "owner"})
        asyncio.run(Paste(files, keys, Path(home)).offer(INPUT_ID, sent))
        line, enter = keys.typed
        assert (line, enter) == (f"[threadline-{INPUT_ID}] See the attached message.", "Enter")
        assert submit(files, f"A person types {text}", turn="b") == {}
        assert submit(files, line)["hookSpecificOutput"]["additionalContext"].endswith(sent)
        assert submit(files, line)["decision"] == "block"
        assert re.findall(r"\S+$", files.spool.read_text(), re.M) == ["-", INPUT_ID, "blocked"]


@given(st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1))
def test_any_draft_is_seen_and_the_same_words_in_grey_are_not(words):
    def box(drawn):
        return input_box([RULE, PROMPT + drawn, RULE])

    assert box(f"{words}\x1b[7m \x1b[0m") == words
    assert box(f"\x1b[7m{words[0]}\x1b[0m{words[1:]}") == words
    assert box(f"\x1b[7m{words[0]}\x1b[0;2m{words[1:]}…\x1b[0m") == ""
