"""The soak's judge passes a sound run, and catches each kind of fault."""

from dataclasses import replace

import pytest

from integration.soak import evidence, memory
from integration.soak.judge import Branch, Judge
from integration.soak.plan import PLANS, Burst
from integration.soak.record import Log

BURST = Burst("t", range(3), None, writes=False, merged=False)


def request(*numbers, answer=None, inputs=None, **more):
    added = [list(pair) for pair in zip(inputs or map(str, numbers), numbers, strict=True)]
    usual = {"thread": "t", "kept": 0, "at": 5, "told_of_loss": [], "dependencies": []}
    return usual | {"added": added, "answer": answer, **more}


SOUND = [request(0, answer="a0"), request(1, kept=1, answer="a1"), request(0, 1, 2, answer="a2")]


def receipt(number, **fields):
    usual = {"id": f"m{number}", "state": "answered", "error": None, "from": 0, "until": 10}
    return usual | {"reply": f"a{number}", "turn": f"u{number}", **fields}


def faults(requests=SOUND, changed=None, burst=BURST, overtakes=None, found=None, **more):
    """The kinds of fault that are found. `changed` has fields of the receipts, by number."""
    receipts = {("t", n): receipt(n, **(changed or {}).get(n, {})) for n in range(3)}
    found = found or evidence.of_requests(requests, overtakes or {})
    judge = Judge([burst], receipts, **{"stored": dict(receipts), "evidence": found, **more})
    return {kind for kind, listed in judge.faults().items() if listed}


def test_a_sound_run_has_no_faults_even_with_a_shared_turn_or_a_message_that_a_kill_erased():
    assert faults() == set()
    shared = {"reply": "a2", "turn": "u2"}
    assert faults([request(0, 1, 2, answer="a2")], {0: shared, 1: shared}) == set()
    joined = {"reply": "a1\n\na2", "turn": "u2"}
    assert faults(changed={1: joined, 2: joined}) == set()
    assert faults([request(0, inputs="x"), *SOUND]) == set()


def test_only_a_kill_excuses_giving_an_answered_message_again():
    again = [request(0, inputs="x", answer="erased"), *SOUND]
    assert faults(again, deaths=[(5, "t")]) == set()
    assert faults(again, deaths=[(5, "other"), (6, "t")]) == {"repeated"}


@pytest.mark.parametrize(
    ("requests", "kind"),
    [
        ([SOUND[0], request(0, 2, answer="a2")], "lost"),
        ([*SOUND[:2], request(1, 2, answer="a2")], "lost"),  # From the conversation.
        ([*SOUND, request(0, 1, 2, 2)], "repeated"),
        ([*SOUND, request(0, 2, 1)], "out of order"),
        ([*SOUND[:2], request(0, 1, 2, answer="other")], "misreported"),
    ],
)
def test_what_the_model_got_is_judged(requests, kind):
    assert faults(requests) == {kind}


def test_a_message_may_be_forgotten_only_with_a_word_and_overtaken_only_by_steering():
    assert faults([*SOUND[:2], request(2, answer="a2", told_of_loss=["x"])]) == set()
    told_earlier = [request(0, answer="a0", told_of_loss=["x"]), SOUND[1]]
    assert faults([*told_earlier, request(1, 2, answer="a2", told_of_loss=["x"])]) == {"lost"}
    steered = [SOUND[0], request(0, 2, answer="a2"), request(0, 2, 1, answer="a1")]
    assert faults(steered) == {"out of order"}
    assert faults(steered, overtakes={("t", 2): 0}) == set()


CRASHED = {"state": "failed", "error": "agent_exited", "reply": None}
INTERRUPTED = {"state": "cancelled", "error": "interrupted", "reply": None}


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({"reply": "a0"}, "misreported"),
        ({"reply": "a2"}, "misreported"),
        ({"reply": "a"}, "misreported"),
        ({"reply": "a0\n\na1"}, "misreported"),
        ({"reply": "a1\n\na1"}, "misreported"),
        (INTERRUPTED, "misreported"),
        (CRASHED, "lost"),
        ({"state": "failed", "error": "dependency_failed"}, "lost"),
    ],
)
def test_a_receipt_is_judged(fields, kind):
    assert faults(changed={1: fields}) == {kind}


def test_an_ending_is_excused_only_by_what_the_soak_did():
    assert faults(changed={1: INTERRUPTED}, burst=replace(BURST, last="interrupt")) == set()
    three = [(1, "t"), (2, None), (3, "t")]
    assert faults(changed={1: CRASHED}, deaths=[*three, (4, "t")]) == set()
    assert faults(changed={1: CRASHED}, deaths=[*three, (4, "other"), (11, "t")]) == {"lost"}


def test_what_is_stored_at_the_end_is_what_the_waits_returned():
    stored = {("t", number): receipt(number) for number in range(3)}
    assert faults(stored=stored | {("t", 1): receipt(1, reply="")}) == {"misreported"}
    assert faults(stored=stored | {("t", -2): receipt(1)}) == {"repeated"}
    assert faults(stored={("t", 0): receipt(0)}) == {"lost"}


@pytest.mark.parametrize(("given", "found"), [("a0", set()), ("other", {"out of order"})])
def test_a_dependent_message_comes_with_the_answer_that_it_waited_for(given, found):
    prompt = f'<threadline-1 from="thread t" re="m0" for="m2">\n{given}\n</threadline-1>'
    last = request(0, 1, 2, answer="a2", dependencies=evidence.dependencies_in(prompt))
    assert faults([*SOUND[:2], last], dependencies={("t", 2): "m0"}) == found
    assert faults(dependencies={("t", 2): "m0"}) == {"out of order"}


def test_an_answer_of_several_paragraphs_is_read_whole():
    prompt = '<threadline-1 from="thread t" re="m0" for="m2">\na\n\nb\n</threadline-1>'
    assert evidence.dependencies_in(prompt * 2) == [("m0", "m2", "a\n\nb")] * 2


FILES = {"t.txt": "0\n1\n2\n"}


@pytest.mark.parametrize(
    ("states", "branch", "found"),
    [
        (["failed", "merged"], Branch({"c": "try 1"}, FILES), set()),
        (["merged"], Branch({"c": "try 0"}, {"t.txt": "0\n11\n2\n"}), {"lost"}),
        (["merged"], Branch({"c": "try 0", "d": "try 0"}, FILES), {"repeated"}),
        (["merged"], Branch({}, FILES), {"misreported"}),
        (["failed", "merged"], Branch({"b": "try 0", "c": "try 1"}, FILES), {"misreported"}),
        (["failed"], Branch({}, FILES), {"lost"}),
    ],
)
def test_merges_are_judged_by_the_branch(states, branch, found):
    merges = [
        {"thread": "t", "number": 2, "subject": f"try {n}", "state": state, "commit": "c"}
        for n, state in enumerate(states)
    ]
    burst = replace(BURST, writes=True, merged=True)
    assert faults(burst=burst, merges=merges, branch=branch) == found


@pytest.mark.parametrize(
    ("log", "found"),
    [
        ("M0 c0 a0 M1 c1 a1 M2 c2 a2", set()),
        ("M0 M0 c0 C0 c0 a0 M1 c1 a1 M2 c2 a2", set()),  # Killed before each of its two lines.
        ("M0 c0 a0 M2 c2 a2", {"lost"}),
        ("M0 c0 M0 c0 a0 M1 c1 a1 M2 c2 a2", {"repeated"}),
        ("M0 c0 a0 C0 c0 a0 M1 c1 a1 M2 c2 a2", {"repeated"}),
        ("M1 c1 a1 M0 c0 a0 M2 c2 a2", {"out of order"}),
        ("M0 c0 a0 C1 c1 a1 M2 c2 a2", {"lost", "misreported"}),
    ],
)
def test_what_a_program_got_is_judged(log, found):
    words = {"M": "message", "C": "continue", "c": "confirm", "a": "answer"}
    entries = [
        {"did": words[did], "number": int(number), "answer": f"a{number}", "notes": ""}
        for did, number in log.split()
    ]
    assert faults(found=evidence.of_programs({"t": entries})) == found


def samples(megabytes, restart_at=None):
    return [
        {"done": done, "daemon": 1 + (done >= (restart_at or 9999)), "mb": megabytes(done)}
        | {"with libraries": 9, "files": 9, "threads": 9}
        for done in range(300, 1001, 5)
    ]


@pytest.mark.parametrize(("rise", "flat"), [(0, True), (1.9, True), (2.1, False)])
@pytest.mark.parametrize("restart_at", [None, 700])
def test_memory_is_flat_if_it_rises_little_whatever_a_restart_does_to_it(rise, flat, restart_at):
    def megabytes(done):
        cold = max(restart_at + 100 - done, 0) + 5 if restart_at and done >= restart_at else 0
        return 100 + rise * done / 500 - cold / 10

    verdict = memory.verdict(samples(megabytes, restart_at), 1000)
    assert (verdict["flat"], verdict["daemons"]) == (flat, 2 if restart_at else 1)


def test_memory_that_was_hardly_measured_is_not_called_flat():
    assert memory.verdict(samples(lambda done: 100)[:50], 1000)["flat"] is None


def test_a_log_outlasts_a_torn_line(tmp_path):
    (log := Log(tmp_path / "log")).path.write_bytes(b'\n{"n": 1}\n\n{"n"\0\0')
    log.add(n=2)
    assert list(log) == [{"n": 1}, {"n": 2}]


def test_a_plan_sends_all_its_messages():
    plan = PLANS["agents"]
    assert sum(len(one.numbers) for name in plan.names for one in plan.bursts(name)) == 20_000
