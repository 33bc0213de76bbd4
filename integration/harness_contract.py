"""What every harness must do. A subclass runs these tests with a `world` that uses its harness."""

import pytest

from integration.sandbox import tool


class HarnessContract:
    @pytest.fixture
    def write(self, world):
        """Makes the directive by which the agent writes a file."""
        return lambda name, text: tool(
            "Write", file_path=str(world.folder / name), content=text + "\n"
        )

    def test_one_session_is_spawned_injected_into_and_resumed(self, world):
        first, second = world.ask("MK-a"), world.ask("MK-b")
        world.client.stop("demo")
        third = world.ask("MK-c")
        assert [one["route"] for one in (first, second, third)] == ["spawn", "inject", "resume"]
        assert {one["session_id"] for one in (first, second, third)} == {world.session()["id"]}
        assert (third["reply"], third["history_rebuilt"]) == ("seen: MK-a MK-b MK-c", False)

    def test_threads_know_nothing_of_each_other(self, world):
        world.ask("MK-a", "one")
        assert world.ask("MK-b", "two")["reply"] == "seen: MK-b"

    def test_what_comes_during_a_turn_follows_once_and_in_order(self, world):
        world.hold("MK-a")
        later = [world.send(f"MK-{n}") for n in range(3)]
        assert {world.client.receipt(one)["state"] for one in later} == {"queued"}
        world.model.release("gate")
        assert world.final(later[-1])["reply"] == "seen: MK-a MK-0 MK-1 MK-2"

    def test_text_arrives_unchanged(self, world):
        text = (
            '/exit\n!touch x @/etc/hostname $(id) "q" \\n \u2028 \x1b[2J é 🧵 ' + "long " * 40_000
        )
        assert world.ask(text)["state"] == "answered"
        assert text in world.last.turn
        assert not (world.folder / "x").exists()

    def test_a_turn_outlives_the_daemon(self, world):
        message, pid = world.hold("MK-a"), world.session()["pid"]
        world.kill_daemon()
        world.model.release("gate")
        assert world.final(message)["reply"] == "seen: MK-a"
        assert world.ask("MK-b")["reply"] == "seen: MK-a MK-b"
        assert (world.session()["pid"], len(world.model.requests)) == (pid, 2)

    def test_a_killed_agent_goes_on_without_being_told_twice(self, world):
        message = world.hold("MK-a")
        world.kill(world.session()["pid"])
        world.model.release("gate")
        assert world.final(message)["state"] == "answered"
        assert world.last.markers == ["MK-a"]

    def test_a_cancel_ends_the_turn_and_keeps_the_session(self, world):
        message, pid = world.hold("MK-a"), world.session()["pid"]
        assert world.client.cancel(message)["state"] == "cancelled"
        world.model.release("gate")
        assert world.ask("MK-b")["state"] == "answered"
        assert world.session()["pid"] == pid

    def test_stop_ends_the_process(self, world):
        message, pid = world.hold("MK-a"), world.session()["pid"]
        world.client.stop("demo")
        assert world.final(message)["error"]["code"] == "stopped"
        world.until(lambda: not world.is_running(pid))

    def test_an_error_is_no_answer(self, world):
        receipt = world.ask("[[fail 400]]")
        assert (receipt["state"], receipt["reply"]) == ("failed", None)
        assert "400" in receipt["error"]["message"]

    def test_a_lost_session_is_given_the_history(self, world):
        before = world.ask("MK-a [[say noted]]")
        world.client.stop("demo")
        world.lose_sessions()
        after = world.ask("MK-b")
        assert (after["route"], after["history_rebuilt"]) == ("spawn", True)
        assert after["session_id"] != before["session_id"]
        assert world.last.markers == ["MK-a", "MK-b"]

    def test_a_turn_comes_with_its_changes_alone(self, world, write):
        world.configure("[changes]\nenabled = true")
        world.ask("Hello")
        (world.folder / "mine.txt").write_text("by a person\n")
        changes = world.ask(write("new.txt", "a\nb"))["changes"]
        assert [(one["path"], one["additions"]) for one in changes["diffs"]] == [("new.txt", 2)]
        assert not changes["estimated"]
