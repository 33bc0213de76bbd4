"""Holds the receipts against the evidence, and names each fault. It does no I/O."""

from collections import Counter
from dataclasses import dataclass, field

from integration.soak.evidence import Evidence
from integration.soak.model import line_of
from threadline.core.turn import CRASH_TRIES

KINDS = ("lost", "repeated", "out of order", "misreported")
IN_FLIGHT = 2  # Seconds by which the model may log a request after its agent has died.


@dataclass
class Branch:
    """The branch that worktrees are merged into."""

    commits: dict[str, str] = field(default_factory=dict)  # Each one's subject.
    files: dict[str, str] = field(default_factory=dict)  # Each one's content.


@dataclass
class Judge:
    """A message is known by its thread and its number."""

    bursts: list  # All that the plan sends.
    receipts: dict  # As each wait returned them.
    stored: dict  # The same messages as `show` has them at the end, and any others.
    evidence: Evidence
    dependencies: dict = field(default_factory=dict)  # The id that each was sent `--after`.
    deaths: list = field(default_factory=list)  # The time and the thread, or None for every thread.
    merges: list = field(default_factory=list)
    branch: Branch = field(default_factory=Branch)

    def faults(self):
        found = {kind: [] for kind in KINDS}
        for kind, (thread, number), why in (*self._of_messages(), *self._of_merges()):
            found[kind].append(f"{thread} {number}: {why}")
        return found

    def _of_messages(self):
        evidence, planned = self.evidence, set()
        by_id = {receipt["id"]: receipt for receipt in self.receipts.values()}
        for burst in self.bursts:
            for number in burst.numbers:
                planned.add(key := (burst.thread, number))
                if key not in self.receipts or key not in self.stored:
                    yield "lost", key, "the daemon doesn't have it"
                    continue
                if self.stored[key] != self.receipts[key]:
                    yield "misreported", key, "its final receipt has changed"
                interruptible = burst.last == "interrupt" and number != burst.numbers[-1]
                dependency = by_id.get(self.dependencies.get(key))
                if fault := self._of_receipt(key, interruptible, dependency):
                    yield fault[0], key, fault[1]
        for key in sorted(self.stored.keys() - planned):
            yield "repeated", key, "it was stored without being sent"
        for key in sorted(evidence.repeated):
            yield "repeated", key, "the agent got it twice"
        for key, (answered_at, again_at) in sorted(evidence.given_again.items()):
            if not self._deaths(key[0], answered_at - IN_FLIGHT, again_at):
                yield "repeated", key, "the agent answered it, and got it again with no kill"
        for key in sorted(evidence.out_of_order):
            yield "out of order", key, "the agent got it after a later message"
        for key in sorted(evidence.not_given):
            yield "misreported", key, "the agent was told to go on with it, and never had it"
        for key in sorted(evidence.forgotten):
            if self.receipts.get(key, {}).get("state") == "answered":
                yield "lost", key, "it left the conversation in silence"

    def _deaths(self, thread, start, end):
        return sum(start <= at <= end and whose in (thread, None) for at, whose in self.deaths)

    def _of_receipt(self, key, interruptible, dependency):
        receipt = self.receipts[key]
        ending = receipt["state"], receipt["error"]
        if ending == ("answered", None):
            return self._of_answer(key, dependency)
        if receipt["state"] == "cancelled":
            rightly = interruptible and receipt["error"] == "interrupted"
            return None if rightly else ("misreported", "it was cancelled with no interrupt")
        deaths = self._deaths(key[0], receipt["from"], receipt["until"])
        if ending == ("failed", "agent_exited") and deaths > CRASH_TRIES:
            return None
        if ending == ("failed", "dependency_failed") and dependency and dependency["error"]:
            return None
        return "lost", "it ended as {} ({})".format(*ending)

    def _of_answer(self, key, dependency):
        (thread, number), receipt = key, self.receipts[key]
        if not self.evidence.given[key]:
            return "lost", "it is called answered, and the agent never got it"
        # If a message joins just as the model ends its turn, the reply has both of its answers.
        texts = receipt["reply"].split("\n\n")
        answers = [self.evidence.answers.get(text) for text in texts]
        if not all(answers) or len({one.read for one in answers}) < len(texts):
            return "misreported", f"no answer was {receipt['reply']!r}"
        if number not in answers[-1].read:
            return "misreported", "its reply was written without it"
        for answer in answers:
            last = self.receipts.get((answer.thread, answer.read[-1]), {})
            if (answer.thread, last.get("turn")) != (thread, receipt["turn"]):
                return "misreported", "its reply is that of another turn"
        if dependency:
            given = self.evidence.dependencies.get((dependency["id"], receipt["id"]))
            # A summary of its changes may follow the reply.
            if given is None or not f"{given}\n".startswith(f"{dependency['reply']}\n"):
                return "out of order", "it came without the answer that it waited for"
        return None

    def _of_merges(self):
        landed, last_merged, known = Counter(self.branch.commits.values()), set(), {None}
        for merge in self.merges:
            key, subject = (merge["thread"], merge["number"]), merge["subject"]
            if landed[subject] > 1:
                yield "repeated", key, "its merge is on the branch twice"
            if merge["state"] != "merged":
                if landed[subject]:
                    yield "misreported", key, f"its merge landed, and is called {merge['state']}"
                continue
            last_merged.add(key)
            # With nothing new to land, a merge has no commit, or is the thread's last merge again.
            if merge["commit"] not in known and self.branch.commits.get(merge["commit"]) != subject:
                yield "misreported", key, "the branch lacks its merge's commit"
            known.add(merge["commit"])
        for burst in self.bursts:
            if burst.merged and (key := (burst.thread, burst.numbers[-1])) not in last_merged:
                yield "lost", key, "its merge never succeeded"
            for key in ((burst.thread, number) for number in burst.numbers if burst.writes):
                name, line = line_of(*key)
                answered = self.receipts.get(key, {}).get("state") == "answered"
                if answered and line not in self.branch.files.get(name, "").splitlines():
                    yield "lost", key, "the branch lacks its line"
