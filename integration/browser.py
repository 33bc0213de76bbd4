"""A person at a real Chromium."""

import os
import shutil
import tempfile
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
ONLY_LOOPBACK = (
    "--host-resolver-rules=MAP tunnel.test 127.0.0.1, MAP * ~NOTFOUND,"
    " EXCLUDE 127.0.0.1, EXCLUDE localhost"
)

# Each new window would render two hidden address bar popups, at two seconds of processor time.
# This switch replaces Playwright's own, so the features that Playwright turns off follow.
DISABLED_FEATURES = (
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,"
    "AimEnabled,AvoidCorsURLLoaderRestartOnRedirect,AvoidUnnecessaryBeforeUnloadCheckSync,"
    "DestroyProfileOnBrowserClose,HttpsFirstBalancedModeAutoEnable,HttpsUpgrades,LensOverlay,"
    "MediaRouter,NetworkTimeServiceQuerying,OptimizationHints,PaintHolding,PreconnectToSearch,"
    "SuppressFullscreenFromUnfocusedView,ThirdPartyStoragePartitioning"
)
TYPED_KEYS = 30

HOSTILE = (
    "</textarea></pre><script>alert(1)</script><img src=x onerror=alert(1)> '\" {{7*7}} "
    "[a](javascript:alert(1)) ![b](/x.png) <iframe srcdoc=x></iframe>"
)

expect.set_options(timeout=60_000)


@contextmanager
def chromium():
    with tempfile.TemporaryDirectory() as home, sync_playwright() as playwright:
        running = playwright.chromium.launch(
            # The shell is the same engine with no window around it, which takes less time.
            executable_path=shutil.which("chromium-headless-shell") or shutil.which("chromium"),
            args=[*QUIET, "--disable-quic", ONLY_LOOPBACK, DISABLED_FEATURES],
            env={"HOME": home, "PATH": os.environ["PATH"]},
        )
        yield running
        running.close()


class Tab:
    """It notes every console error, failed request, dialog, and request to another host."""

    def __init__(self, running, width=1400, height=900, **options):
        self.context = running.new_context(viewport={"width": width, "height": height}, **options)
        self.context.set_default_timeout(60_000)
        self.page, self.problems = self.context.new_page(), []
        note = self.problems.append
        self.page.on("console", lambda said: said.type in ("error", "warning") and note(said.text))
        self.page.on("pageerror", lambda error: note(str(error)))
        self.page.on("dialog", lambda dialog: note(dialog.message) or dialog.dismiss())
        self.page.on("response", lambda got: got.status >= 400 and note(f"{got.status} {got.url}"))
        self.page.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or note(r.url))
        self.page.on("requestfailed", self._failed)

    def _failed(self, request):
        if request.failure != "net::ERR_ABORTED":  # By leaving the page.
            self.problems.append(f"{request.failure} {request.url}")

    def close(self):
        """It can hang if the page is just reloading, so a test waits for the page that follows."""
        self.context.close()

    def __call__(self, selector, text=None):
        return self.page.locator(selector, has_text=text)

    def open(self, url):
        self.page.goto(url)

    def shows(self, selector, text=None):
        expect(self(selector, text).first).to_be_visible()
        self.page.wait_for_load_state()  # A new page shows before its scripts have run.

    def lacks(self, selector, text=None):
        expect(self(selector, text).filter(visible=True)).to_have_count(0)

    def is_inert(self):
        """Nothing of HOSTILE has become an element."""
        made = "body script, iframe, img:not(.brand img), b, a[href^=javascript], [onerror]"
        assert self(made).count() == 0

    def click(self, name, within="body"):
        (button := self(within).get_by_role("button", name=name, exact=True)).wait_for()
        self.page.wait_for_load_state()
        button.click()

    def cell(self, path, line, side="new"):
        return self(f'.file[data-path="{path}"] .cell.{side}[data-{side}="{line}"]')

    def drag(self, path, start, end=None, side="new"):
        """Over line numbers, with the mouse."""
        number = ".no.a" if side == "old" else ".no.b"
        self.cell(path, start, side).locator(number).hover()
        self.page.mouse.down()
        self.cell(path, end or start, side).locator(number).hover()
        self.page.mouse.up()

    def type(self, label, text):
        """Types the start key by key, which shows that no shortcut fires, and pastes the rest."""
        self.page.get_by_label(label).press_sequentially(text[:TYPED_KEYS])
        if rest := text[TYPED_KEYS:]:
            self.page.keyboard.insert_text(rest)

    def write(self, comment, category="bug", severity="medium"):
        self.page.get_by_label("Category").select_option(category)
        self.page.get_by_label("Severity").select_option(severity)
        self.type("Comment", comment)
        before = self("article.draft").count()
        self.click("Save finding")
        expect(self("article.draft")).to_have_count(before + 1)

    def submit(self, notes=None):
        self.shows("[data-open=finish]")
        self("[data-open=finish]").click()
        if notes:
            self.type("General notes", notes)
        self.click("Submit review")
        self.shows("h1", "was sent")
