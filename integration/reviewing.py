"""A thread with changes, and the review command as a test drives it."""

import json
import secrets
import urllib.error
import urllib.request

from integration.sandbox import THREADLINE, tool

NUMBERED = "".join(f"value_{number} = {number}\n" for number in range(1, 31))


def write(world, files):
    for path, text in files.items():
        (file := world.folder / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text if isinstance(text, bytes) else text.encode())


def repository(world, files=None):
    write(world, files or {"app.py": NUMBERED})
    world.git("init", "-q", "-b", "main")
    world.git("add", ".")
    world.git("commit", "-qm", "first")


def idle_thread(world):
    """For the sources that need no agent's work."""
    world.agent("command")
    world.ask("hello")


def runs(world, command):
    """A message that makes claude run a shell command."""
    world.claude_settings(permissions={"allow": ["Bash(sh *)"]})
    (path := world.root / f"{secrets.token_hex(4)}.sh").write_text(command)
    return tool("Bash", command=f"sh {path}")


def fetch(url, body=None, **headers):
    """The status, the text and the headers."""
    request = urllib.request.Request(
        url, None if body is None else json.dumps(body).encode(), headers
    )
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    except urllib.error.HTTPError as refusal:
        response = refusal
    with response:
        return response.status, response.read().decode(), response.headers


def opened(world, tab, files=None, before=None):
    """The page of a review of unstaged changes: by default, to lines 10 and 25 of app.py."""
    repository(world, before)
    idle_thread(world)
    write(world, files or {"app.py": NUMBERED.replace("= 10", "= ten").replace("= 25", "= x")})
    review = Reviewing(world, "--unstaged")
    tab.open(review.url)
    return review


class Reviewing:
    """A running `threadline review demo`, with the requests that its page would make."""

    def __init__(self, world, *arguments, command=THREADLINE, process=None, **options):
        """`process` is a review command that the test has started itself."""
        review = (command, "review", "demo", "--no-open", *arguments)
        self.process, self._url = process or world.start(*review, **options), None

    @property
    def url(self):
        self._url = self._url or self.process.stdout.readline().strip()
        assert self._url.startswith("http://127.0.0.1:"), self._url + self.process.stderr.read()
        return self._url

    def says(self, text):
        assert any(text in line for line in iter(self.process.stderr.readline, "")), text

    def post(self, action, **body):
        url = self.url.replace("/reviews/", "/v1/reviews/")
        return json.loads(fetch(f"{url}/{action}", body)[1])

    def find(self, start, end=None, *, file=0, side="new", comment="Why?", **more):
        where = {"file": file, "side": side, "start": start, "end": end or start}
        words = {"category": "bug", "severity": "high", "comment": comment}
        return self.post(
            "findings", **{"id": f"f-{secrets.token_hex(8)}", **where, **words, **more}
        )

    def ended(self):
        """Its exit code and its last words."""
        with self.process:
            return self.process.wait(60), self.process.stdout.read()

    def submit(self, **body):
        sent = self.post("submit", **body)
        assert self.ended()[0] == 0
        return sent
