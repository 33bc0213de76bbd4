"""What the agents really got and said, from the model's log or the programs'. No receipt counts."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

DEPENDENCY = re.compile(
    r'<threadline-\w+ from="[^"]*" re="([\w-]+)" for="([\w-]+)">\n(.*?)\n</threadline-', re.DOTALL
)


def dependencies_in(text):
    """For each answer that came with a message: the two messages' ids, and its text."""
    return DEPENDENCY.findall(text)


@dataclass(frozen=True)
class Answer:
    thread: str
    read: tuple[int, ...]  # The messages that the agent had before it, in order.


@dataclass
class Evidence:
    """A message is known by its thread and its number."""

    given: Counter = field(default_factory=Counter)  # In how many inputs each message came.
    answers: dict[str, Answer] = field(default_factory=dict)  # By their text.
    dependencies: dict = field(default_factory=dict)  # An answer, by the ids of the two messages.
    repeated: set = field(default_factory=set)
    out_of_order: set = field(default_factory=set)
    forgotten: set = field(default_factory=set)  # Gone from a conversation, with no word of it.
    # A message that the model answered, and got in another input: the times of the two requests.
    given_again: dict = field(default_factory=dict)
    not_given: set = field(default_factory=set)  # Called confirmed, though the agent never had it.

    def add_dependencies(self, found):
        self.dependencies |= {(earlier, later): text for earlier, later, text in found}


def of_requests(requests, overtakes):
    """`overtakes` has, for each steering message, the first number of its burst.

    "Repeated" means twice in one conversation. A kill can erase a message from a session before
    it is saved. It is then rightly given again, and stands in the conversation once.
    """
    evidence, conversations = Evidence(), defaultdict(list)
    inputs, newest = defaultdict(dict), defaultdict(lambda: -1)  # By thread.
    answered, notices, excused = {}, defaultdict(list), defaultdict(set)
    for request in requests:
        thread = request["thread"]
        conversations[thread][request["kept"] :] = request["added"]
        before, here, known = -1, set(), inputs[thread]
        for input_id, number in conversations[thread]:
            if number in here:
                evidence.repeated.add((thread, number))
            elif number < before or (number not in known and number < newest[thread]):
                evidence.out_of_order.add((thread, number))
            if input_id not in known.setdefault(number, set()) and (thread, number) in answered:
                evidence.given_again[thread, number] = answered.pop((thread, number)), request["at"]
            known[number].add(input_id)
            before = max(before, overtakes.get((thread, number), number))
            newest[thread] = max(newest[thread], before)
            here.add(number)
        if set(request["told_of_loss"]) - set(notices[thread]):  # A notice excuses no later loss.
            notices[thread] += request["told_of_loss"]
            excused[thread] |= known.keys() - here
        missing = known.keys() - here - excused[thread]
        evidence.forgotten |= {(thread, n) for n in missing if n < before}
        if request["answer"]:
            for number in here:
                answered.setdefault((thread, number), request["at"])
            read = tuple(number for _, number in conversations[thread])
            evidence.answers[request["answer"]] = Answer(thread, read)
        evidence.add_dependencies(request["dependencies"])
    for thread, known in inputs.items():
        evidence.given.update({(thread, number): len(ids) for number, ids in known.items()})
    return evidence


def of_programs(logs):
    """A program may get a message again until it has confirmed, and a `continue` until it answers.

    Only its last answer to a message counts.
    """
    evidence = Evidence()
    for thread, log in logs.items():
        newest, done, answers = -1, set(), {}
        for entry in log:
            did, number = entry["did"], entry["number"]
            if did in ("message", "continue"):
                if ("confirm" if did == "message" else "answer", number) in done:
                    evidence.repeated.add((thread, number))
                elif number < newest:
                    evidence.out_of_order.add((thread, number))
                if did == "continue" and ("message", number) not in done:
                    evidence.not_given.add((thread, number))
                evidence.given[thread, number] += did == "message"
                evidence.add_dependencies(dependencies_in(entry["notes"]))
                newest, answers[number] = max(newest, number), entry["answer"]
            done.add((did, number))
        evidence.answers |= {text: Answer(thread, (n,)) for n, text in answers.items()}
    return evidence
