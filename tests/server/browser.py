"""Real Chromium, driven by Playwright."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright
from servers import environment_for, program


@contextmanager
def chromium():
    binary = program("chromium")
    environment = environment_for(binary)
    if libraries := environment.get("LD_LIBRARY_PATH"):  # one that it links to is a level further down
        environment["LD_LIBRARY_PATH"] = f"{libraries}:{libraries}/pulseaudio"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=binary, env=environment, args=["--disable-gpu"])
        yield browser
        browser.close()
