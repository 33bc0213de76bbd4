"""What a review keeps from one round for the next, in the simulation with real git."""

import secrets
import subprocess
import textwrap

import pytest

from threadline.features.review import contents
from threadline.features.review.store import ReviewStore

NUMBERED = "".join(f"value_{number} = {number}\n" for number in range(1, 31))
EDITED = NUMBERED.replace("= 10", "= ten")


class Project:
    """A repository in which line 10 of app.py has changed, and a person who reviews it."""

    def __init__(self, world):
        self.world, self.store = world, ReviewStore(world.db)
        self.write(app=NUMBERED, other="1\n")
        self.git("init -q -b main; git add .; git commit -qm first")
        self.thread = world.ask("hello")["thread"]
        self.write(app=EDITED)

    def git(self, command):
        (self.world.root / ".gitconfig").write_text("[user]\nname = A\nemail = a@example.com\n")
        subprocess.run(f"git {command}", shell=True, cwd=self.world.folder, check=True)

    def write(self, **files):
        for name, text in files.items():
            (self.world.folder / name).write_bytes(text if type(text) is bytes else text.encode())

    def open(self, source="unstaged", **scope):
        self.id = self.world.client.review("demo", source=source, **scope)["id"]
        self.world.until(lambda: self.store.review(self.id).state != "waiting")
        assert self.store.review(self.id).error is None

    def post(self, action, **body):
        return self.world.client._request("POST", f"/v1/reviews/{self.id}/{action}", body)

    def find(self, line, file=0, side="new"):
        where = {"file": file, "side": side, "start": line, "end": line}
        words = {"category": "bug", "severity": "high", "comment": "Why?"}
        return self.post("findings", id=f"f-{secrets.token_hex(8)}", **where, **words)

    def submit(self, **body):
        """The message that the round sends."""
        self.world.final(self.post("submit", **body)["message"])
        return self.world.client.show("demo")["messages"][-1]["text"]

    def round(self, *lines, **scope):
        self.open(**scope)
        for line in lines:
            self.find(line)
        return self.submit()

    def look(self, **scope):
        """Opens a review and cancels it. Returns its changes since the last round."""
        self.open(**scope)
        recent = {
            (one.change.status, one.change.path): [
                line
                for line in self.store.patch(self.id, one.file).partition(b"\n@@")[2].splitlines()
                if line.startswith((b"+", b"-"))
            ]
            for one in self.store.files(self.id)
            if one.recent
        }
        self.post("cancel")
        return recent

    @property
    def finding(self):
        [one] = self.world.client.findings("demo")
        return one

    def standing(self):
        return self.finding["state"], self.finding["change"], self.finding["start"]

    def stored(self):
        return self.world.db.column("SELECT content FROM review_versions")


@pytest.fixture
def project(world):
    return Project(world)


def test_a_stash_and_a_cancelled_review_lose_no_finding(project):
    project.round(10)
    project.git("stash -q")
    project.write(other="2\n")
    assert project.look()["modified", "app"] == [b"-value_10 = ten", b"+value_10 = 10"]
    assert project.standing() == ("open", "edited", 10)
    project.git("stash pop -q")
    assert list(project.look()) == [("modified", "other")]
    assert project.standing() == ("open", None, 10)


def test_changed_lines_are_quoted_both_ways_until_the_finding_is_kept(project):
    project.round(10)
    project.write(app="top\n" + EDITED.replace("ten", "ten  # ok"))
    for _ in range(2):
        sent = project.round()
        assert (
            "```\nvalue_10 = ten\n```\n\nNow, in `app`, line 11:\n\n```\nvalue_10 = ten  #" in sent
        )
    kept = project.world.client.keep_finding(project.finding["id"])
    assert (kept["anchor"]["text"], kept["now"]) == (["value_10 = ten  # ok"], None)
    assert "Now, in" not in project.round()
    assert project.standing() == ("open", None, 11)


def test_a_kept_finding_whose_lines_are_gone_is_asked_about_again_only_if_they_change(project):
    project.round(10)
    project.write(app=EDITED.replace("value_10 = ten\n", ""))
    project.look()
    project.world.client.keep_finding(project.finding["id"])
    assert "no longer in the file" in project.round()
    assert (project.finding["change"], project.finding["kept"]) == ("removed", True)
    project.write(app=EDITED.replace("ten", "eleven"))
    project.look()
    assert (project.finding["change"], project.finding["kept"]) == ("edited", False)


def test_a_twin_that_an_earlier_round_had_in_another_file_does_not_take_a_finding(project):
    body = "def helper():\n    return compute_the_answer(42)\n"
    project.write(app=NUMBERED + body, twin=body)
    project.round(32)
    project.write(app=EDITED)
    project.look()
    assert (project.finding["path"], project.finding["change"]) == ("app", "removed")


def test_staged_rounds_compare_the_index_and_never_the_files(project):
    project.git("add app")
    project.write(app="one\ntwo\n" + EDITED)
    assert "line 10 in the diff, line 12 in the file" in project.round(10, source="staged")
    assert project.look(source="staged") == {}
    project.git("add app")
    project.write(app="unstaged\n")
    assert project.look(source="staged") == {("modified", "app"): [b"+one", b"+two"]}
    assert project.standing() == ("open", None, 12)


def test_each_file_is_compared_with_the_last_round_that_covered_it(project):
    project.write(other="2\n")
    project.round(10, files=["app"])
    project.round(files=["other"])
    project.write(app=EDITED + "end\n", new="x\n")
    assert project.look() == {("modified", "app"): [b"+end"], ("added", "new"): [b"+x"]}
    assert project.look(files=["other"]) == {}


@pytest.mark.parametrize("name", ["app", "untracked"])
def test_a_renamed_file_takes_its_findings_and_shows_only_its_new_lines(project, name):
    project.write(**{"app": NUMBERED, name: EDITED.replace("value", name)})
    project.git("commit -qm second --allow-empty -- app")
    project.write(**{name: (text := EDITED.replace("value", name).replace("= 20", "= x"))})
    project.round(10)
    (project.world.folder / name).unlink()
    project.write(moved=text + "end\n")
    assert project.look() == {("renamed", "moved"): [b"+end"]}
    assert (project.finding["path"], project.finding["change"]) == ("moved", None)


def test_a_binary_file_or_a_mode_is_recent_only_if_it_changed_again(project):
    project.write(image=b"\0\1")
    project.round()
    assert project.look() == {}
    project.write(image=b"\0\1\2")
    (project.world.folder / "app").chmod(0o755)
    assert set(project.look()) == {("added", "image"), ("modified", "app")}


def test_line_ends_that_git_converts_and_other_encodings_are_no_change(project):
    project.git("config core.autocrlf true")
    text = EDITED.replace("\n", "\r\n").replace("ten", "café").encode("latin-1")
    project.write(app=text)
    assert "value_10 = caf\\xe9" in project.round(10)
    project.write(app=text.replace(b"\xe9", b"\xe8"))
    recent = project.look()["modified", "app"]
    assert recent == [b"-value_10 = caf\xe9", b"+value_10 = caf\xe8"]
    assert project.finding["now"]["anchor"]["text"] == ["value_10 = caf\\xe8"]


def test_files_past_the_limit_are_followed_by_their_patches(project, monkeypatch):
    monkeypatch.setattr(contents, "MAX_TOTAL_BYTES", 10)
    project.round(10)
    project.write(app="top\n" + EDITED.replace("= 25", "= x"))
    assert project.look()["modified", "app"] == [b"+top", b"-value_25 = 25", b"+value_25 = x"]
    assert project.standing() == ("open", None, 11)
    assert not any(b"value_18" in content for content in project.stored())


def test_a_finding_on_removed_lines_follows_them_as_the_base_moves(project):
    project.open()
    project.find(10, side="old")
    project.submit()
    project.write(app="top\n" + NUMBERED)
    project.git("add app")
    project.write(app="top\n" + EDITED)
    project.look()
    assert project.standing() == ("open", None, 11)


def test_only_the_text_that_a_later_round_needs_is_stored(project):
    project.round(10)
    for ending in ("1", "2"):
        project.write(app=EDITED.replace("ten", ending))
        project.round()
    assert len(project.stored()) == 2  # The finding's, and the last round's.
    project.world.client.resolve(project.finding["id"])
    project.look()
    assert project.stored() == [EDITED.replace("ten", "2").encode()]
    project.world.client.delete("demo")
    assert project.stored() == []


def test_a_viewed_mark_is_dropped_when_its_file_changes(project):
    project.write(other="2\n")
    project.open()
    for file in (0, 1):
        project.post("viewed", file=file)
    project.post("cancel")
    project.write(other="3\n")
    project.open()
    assert project.store.viewed(project.thread) == {project.store.file(project.id, 0).digest}


def test_the_limit_counts_from_the_last_extension(project):
    project.open()
    for _ in range(3):
        project.world.advance(29 * 60)
        assert project.world.client.extend_review(project.id)["state"] == "open"
    project.world.advance(31 * 60)
    assert project.world.client.extend_review(project.id)["state"] == "expired"


def test_an_edit_that_was_unfinished_as_its_draft_was_sent_is_kept(project):
    project.open()
    words = {"id": project.find(10)["id"], "category": "bug", "severity": "low"}
    project.post("forms", **words, base="Why?", text="Why? And")
    assert "And" not in project.submit()
    project.post("forms", **words, base="Why? And", text="Why? And how?")
    [unsaved] = project.store.findings(project.thread, "unsaved")
    assert (unsaved.typed.comment, unsaved.lines) == ("Why? And how?", "line 10")
    assert project.finding["comment"] == "Why?"


def test_a_draft_whose_form_was_emptied_can_be_written_anew(project):
    project.open()
    words = {"id": project.find(10)["id"], "category": "bug", "severity": "low"}
    project.post("forms", **words, base="Why?", text="")
    assert project.post("forms", **words, base="", text="New") == {"text": "New"}


def test_words_that_arrive_after_their_review_has_ended_join_the_notes(project):
    project.open()
    project.post("notes", text="Sent.")
    project.submit(notes="Sent.")
    project.post("notes", base="Sent.", text="Sent. Later.")
    at = {"file": 0, "side": "new", "start": 10, "end": 10}
    project.post("forms", id="f-" + "0" * 16, category="bug", severity="low", text="Half", at=at)
    assert project.store.notes(project.thread) == "Later.\n\nHalf"
    words = {"id": "f-" + "0" * 16, "category": "bug", "severity": "low", "at": at}
    project.post("forms", **words, base="Half", text="Halfway there")
    assert project.store.notes(project.thread) == "Later.\n\nHalfway there"


def test_an_absolute_path_may_lead_to_the_folder_through_a_link(project):
    (link := project.world.root / "link").symlink_to(project.world.folder)
    project.open(files=[f"{link}/app", str(project.world.folder)])
    assert project.store.review(project.id).scope.files == ["app", "."]


def test_lines_that_were_only_indented_are_edited_unless_the_line_above_went_along(project):
    loop = "for x in xs:\n    total += x\n    return total\n"
    project.write(app=loop)
    project.round(3)
    project.write(app="if ready:\n" + textwrap.indent(loop, "    "))
    project.look()
    assert project.standing() == ("open", None, 4)
    project.write(app=loop.replace("    return", "return"))
    project.look()
    assert project.finding["change"] == "edited"


def test_removed_lines_are_back_only_once_the_diff_no_longer_removes_them(project):
    project.write(app=NUMBERED.replace("value_10 = 10\n", "") + "value_10 = 10\n")
    project.open()
    project.find(10, side="old")
    project.submit()
    project.look()
    assert project.finding["change"] is None
    project.write(app=NUMBERED + "end\n")
    project.look()
    assert project.finding["change"] == "restored"


def test_a_change_that_no_round_has_shown_is_recent_though_the_file_is_the_same(project):
    project.git("add app")
    project.write(app=(both := EDITED.replace("= 25", "= x")))
    project.round()
    project.git("reset -q")
    assert b"+value_10 = ten" in project.look()["modified", "app"]
    project.git("add app")
    project.write(app=both + "end\n")
    project.open()
    assert [one.recent for one in project.store.files(project.id)] == [False, True]


def test_a_viewed_mark_is_dropped_when_the_file_changes_outside_its_diff(project):
    project.open()
    project.post("viewed", file=0)
    project.submit()
    project.write(app=NUMBERED.replace("= 25", "= x"))
    project.git("commit -qam second")
    project.write(app=EDITED.replace("= 25", "= x"))
    project.open()
    assert project.store.file(project.id, 0).digest not in project.store.viewed(project.thread)


def test_a_binary_file_that_has_left_the_diff_is_recent_if_it_has_changed(project):
    project.write(deleted=b"\0", kept=b"\0", other="2\n")
    project.round()
    (project.world.folder / "deleted").unlink()
    project.write(other=b"\0")
    project.git("add kept other; git commit -qm second")
    assert project.look() == {("deleted", "deleted"): [], ("modified", "other"): []}


def test_a_program_that_submits_a_word_of_the_notes_leaves_them_whole(project):
    project.open()
    project.post("notes", text="Please look at it, ok")
    project.submit(notes="ok")
    assert project.store.notes(project.thread) == "Please look at it, ok"
