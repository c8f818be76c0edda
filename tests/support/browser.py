"""Opens reports in headless Chromium, on a host with no network, and saves screenshots beside each."""

import json
import os
import subprocess
import sys
from pathlib import Path

from support.hosts import isolated
from support.needs import program

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync "
    "--disable-component-update --disable-dev-shm-usage --hide-scrollbars"
)
TAGS = {"h1", "h2", "p", "section", "div", "img", "span", "footer", "table", "thead", "tbody", "tr", "th", "td"}
SEEN = """
const all = selector => [...document.querySelectorAll(selector)];
return {
    text: document.body.innerText,
    headings: all("h2").map(each => each.innerText),
    tags: [...new Set(all("body *").map(each => each.localName))].sort(),
    images: all("img").map(each => each.naturalWidth),
    fetched: performance.getEntriesByType("resource").map(each => each.name),
    overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
    scrolled: all(".wide").filter(each => each.scrollWidth > each.clientWidth).length,
    height: document.documentElement.scrollHeight,
};
"""


def browse(*reports):
    """What a desktop shows of each report. Fails unless it is whole, inert and self-contained, and fits a phone too."""
    command = isolated(sys.executable, "-m", __name__, program("chromium"), program("chromedriver"), *reports)
    done = subprocess.run(command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, check=True, timeout=200)
    seen = json.loads(done.stdout)
    for page in seen:
        assert page["log"] == []
        assert page["desktop"]["scrolled"] == 0
        for view in (page["desktop"], page["phone"]):
            assert view["fetched"] == [] and view["overflow"] == 0
            assert view["images"] and all(view["images"])
            assert set(view["tags"]) <= TAGS
    return [page["desktop"] for page in seen]


def main(chromium, driver, *reports):
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    root = ["--no-sandbox"] if os.geteuid() == 0 else []
    for flag in [*FLAGS.split(), "--host-resolver-rules=MAP * ~NOTFOUND", *root]:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    seen = []
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        for report in map(Path, reports):
            browser.get(report.as_uri())
            views = {}
            for name, width in (("desktop", 1200), ("phone", 400)):
                screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
                browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
                views[name] = browser.execute_script(SEEN)
                browser.execute_cdp_cmd(
                    "Emulation.setDeviceMetricsOverride", screen | {"height": views[name]["height"]}
                )
                browser.save_screenshot(report.with_name(f"{name}.png"))
            seen.append(views | {"log": browser.get_log("browser")})
    print(json.dumps(seen))


if __name__ == "__main__":
    main(*sys.argv[1:])
