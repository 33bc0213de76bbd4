import pytest

from threadline.harness.base import Invocation
from threadline.harness.claude.arguments import invocation

ID = "0f0e0d0c-0b0a-4908-8706-050403020100"


@pytest.mark.parametrize(
    ("typed", "sorted_as"),
    [
        ("--verbose fix --model opus", Invocation(["--verbose", "--model", "opus"], ["--", "fix"])),
        ("--tools Read Grep -c", Invocation(["--tools", "Read", "Grep"], latest=True)),
        ("--model=opus fix", Invocation(["--model=opus"], ["--", "fix"])),
        ("-w --effort low -- -x", Invocation(["--effort", "low"], ["-w", "--", "-x"])),
        (f"--resume={ID.upper()}", Invocation(session=ID)),
        ("-r login fix", Invocation([], ["-r", "login", "--", "fix"], picks=True)),
        ("-c --fork-session", Invocation([], ["-c", "--fork-session"], picks=True)),
    ],
)
def test_a_prompt_and_a_choice_of_conversation_are_not_kept(typed, sorted_as):
    assert invocation(typed.split()) == sorted_as
