"""The helpers that tests share, whether the daemon is a real process or is simulated."""

from threadline.client import WaitTimeout


class Driver:
    """Needs `client`, `model`, `root`, `home`, `folder` and `until`."""

    default = None

    def send(self, text, thread="demo", **options):
        target = self.default or str(self.folder)
        return self.client.send(target, text, thread=thread, **options)["id"]

    def ask(self, text, thread="demo"):
        return self.final(self.send(text, thread))

    def final(self, message):
        try:
            return self.client.wait(message, timeout=90)
        except WaitTimeout as error:
            error.add_note(f"Its receipt now: {self.client.receipt(message)}")
            raise

    def configure(self, toml):
        self.home.mkdir(exist_ok=True)
        if "[titles]" not in toml:  # Each would start one more claude.
            toml += "\n[titles]\nenabled = false\n"
        (self.home / "config.toml").write_text(toml)

    def notices(self):
        """Sets a notify command. Returns what reads the notices so far, as (kind, text)."""
        (log := self.root / "notices").touch()
        self.configure(f"[notify]\ncommand = 'echo $THREADLINE_EVENT $THREADLINE_TEXT >> {log}'")
        return lambda: [tuple(line.split(" ", 1)) for line in log.read_text().splitlines()]

    def reaches(self, message, state):
        self.until(
            lambda: self.client.receipt(message)["state"] == state, f"{message} to be {state}"
        )

    def waiting_code(self, message):
        return (self.client.receipt(message)["waiting_on"] or {}).get("code")

    def waits_on(self, message, code):
        def receipt():
            now = self.client.receipt(message)
            return now if (now["waiting_on"] or {}).get("code") == code else None

        return self.until(receipt, f"{message} to wait on {code}")

    def hold(self, text, thread="demo", gate="gate"):
        """Starts a turn that the model doesn't answer until the gate is released."""
        message = self.send(f"{text} [[hold {gate}]]", thread)
        self.model_gets(text)
        self.reaches(message, "delivered")
        return message

    def model_gets(self, text):
        def request():
            return next((r for r in reversed(self.model.requests) if text in r.turn), None)

        return self.until(request, f"the model to get {text!r}")

    @property
    def last(self):
        return self.model.requests[-1]

    def session(self, thread="demo"):
        return self.client.show(thread)["session"]

    def messages(self, thread, kind):
        return [one for one in self.client.show(thread)["messages"] if one["kind"] == kind]

    def paused(self, code):
        """Waits until some threads wait on that code, and returns them."""

        def found():
            return [t for t in self.client.threads() if (t["waiting_on"] or {}).get("code") == code]

        return self.until(found, f"a thread to pause on {code}")

    def inbox(self):
        return [(item["kind"], item["thread_name"]) for item in self.client.inbox()]

    def status(self, thread="demo"):
        return self.client.show(thread)["status"]

    def warm_threads(self):
        return {thread["name"] for thread in self.client.threads() if thread["session"]["alive"]}

    def turns(self, thread):
        """What the model was sent in the thread's present session."""
        session = self.session(thread)["id"]
        return [request for request in self.model.requests if request.session == session]

    def quiet(self):
        def activities():
            return {thread["activity"] for thread in self.client.threads()}

        self.until(lambda: activities() <= {"idle", "stopped"}, "all threads to be quiet")
