"""Each record gets into an audit's trail once, whatever a crash or an edit left in the file."""

import pytest

from threadline.features.audit import trail
from threadline.features.audit.models import Audit, Watched
from threadline.home import Home

EDITS = {
    "none": lambda text: text,
    "unfinished line added": lambda text: text + b"[torn",
    "last newline removed": lambda text: text.rstrip(),
    "lines added": lambda text: b"a\nb\nc\n" + text,
    "emptied": lambda text: b"",
    "CRLF": lambda text: text.replace(b"\n", b"\r\n"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_new_records_are_read_once_after_any_edit_and_a_crash_at_any_byte(tmp_path, edit):
    home, watched = Home(tmp_path), Watched(critical=[], prompts=[])
    names = {"id": "a", "thread": "t", "project": "/", "origin": "owner", "task": "Fix it"}
    times = {"started_at": 0, "active_at": 0}
    audit = Audit(**names, **times, thread_name=None, key=None, access="full", watched=watched)
    trail.add(audit, [{"kind": "start", "text": "Fix it"}], 0)
    audit.size, audit.pending = trail.append(home, audit), None
    path = trail.folder_of(home, audit.id) / trail.TRAIL
    edited = EDITS[edit](path.read_bytes())
    path.write_bytes(edited)

    trail.add(audit, [{"kind": "remark", "text": text} for text in ("one", "two")], 0)
    trail.append(home, audit)
    complete = path.read_bytes()
    found = trail.read(home, audit)
    assert [one["text"] for one in found.records if one["kind"] == "remark"] == ["one", "two"]
    assert found.intact == (edit in ("none", "last newline removed"))

    for size in range(len(edited), len(complete) + 1):
        path.write_bytes(complete[:size])
        trail.append(home, audit)
        assert path.read_bytes() == complete
