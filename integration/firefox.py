"""A person at a real Firefox."""

import os

from selenium.common import exceptions
from selenium.webdriver import Firefox, FirefoxOptions, FirefoxService
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

# Firefox's own requests go to a proxy where nothing listens. Loopback never goes by proxy.
_ONLY_LOOPBACK = {
    "network.proxy.type": 1,
    "network.proxy.http": "127.0.0.1",
    "network.proxy.http_port": 1,
    "network.proxy.ssl": "127.0.0.1",
    "network.proxy.ssl_port": 1,
    "network.proxy.allow_bypass": False,
    "network.proxy.failover_direct": False,
    "network.dns.disabled": True,
    "network.trr.mode": 5,  # No DNS over HTTPS either.
}
_REDRAWN = exceptions.StaleElementReferenceException, exceptions.ElementNotInteractableException


class Window:
    """Each method waits until the page is ready for it."""

    def __init__(self, programs, home):
        options = FirefoxOptions()
        options.binary_location, options.enable_bidi = str(programs / "FirefoxApp/firefox"), True
        options.add_argument("-headless")
        for name, value in _ONLY_LOOPBACK.items():
            options.set_preference(name, value)
        env = {"HOME": str(home), "PATH": os.environ["PATH"]}
        self._driver = Firefox(options, FirefoxService(str(programs / "geckodriver"), env=env))
        self._driver.set_window_size(1400, 900)
        self.open, self.reload, self.close = (
            self._driver.get,
            self._driver.refresh,
            self._driver.quit,
        )
        self.errors = []
        self._driver.script.add_javascript_error_handler(self.errors.append)

    def _with(self, selector, text, action):
        def attempt(driver):
            for element in driver.find_elements(By.CSS_SELECTOR, selector):
                if element.is_displayed() and text in element.text:
                    # A new page shows before its scripts have run.
                    loaded = driver.execute_script("return document.readyState") == "complete"
                    return loaded and action(element) is not False
            return False

        WebDriverWait(self._driver, 60, 0.1, _REDRAWN).until(attempt, f"{selector} with {text!r}")

    def shows(self, selector, text=""):
        self._with(selector, text, lambda element: None)

    def click(self, selector, text=""):
        held = "ancestor-or-self::*[@aria-disabled='true']"
        self._with(
            selector, text, lambda one: not one.find_elements(By.XPATH, held) and one.click()
        )

    def type(self, selector, text):
        self._with(selector, "", lambda element: element.send_keys(text))

    def attach(self, path):
        self._driver.find_element(By.ID, "files").send_keys(str(path))
