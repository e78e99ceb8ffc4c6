import base64
import json
import shutil

import pytest

import jaxrecon
from jaxrecon.cli import main

pytestmark = pytest.mark.slow
HOSTILE = 'a <img src=x onerror=alert(1)> "b" = c'


@pytest.fixture(scope="module")
def page(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    other = shutil.copytree(run, folder / HOSTILE)
    assert main(["report", str(run), str(other), "--out", str(folder / "report.html")]) == 0
    return folder / "report.html"


@pytest.mark.xdist_group("report")
def test_the_page_has_the_scores_of_each_run_and_of_the_constant_shape(page, run):
    text = page.read_text(encoding="utf-8")
    for constant in (False, True):
        assert text.count(f">{jaxrecon.evaluate(run, constant=constant).summary['chamfer_l1']:.3f}</td>") >= 2
    assert "<img src=x" not in text
    assert base64.b64decode(text.split("data:image/gif;base64,")[-1][:8]) == b"GIF89a"


@pytest.mark.xdist_group("report")
@pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs Chromium and its driver")
def test_chromium_draws_it_without_errors_or_requests_and_a_click_hides_a_part(page):
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    for switch in ("headless", "no-sandbox", "enable-unsafe-swiftshader", "host-resolver-rules=MAP * ~NOTFOUND"):
        options.add_argument(f"--{switch}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        browser.set_window_size(1400, 2400)
        browser.get(page.as_uri())
        assert browser.find_elements("css selector", "h2")[-1].text == HOSTILE
        assert any(HOSTILE in entry.text for entry in browser.find_elements("css selector", ".legendtext"))
        viewer = browser.find_element("css selector", "section .js-plotly-plot")
        before = viewer.find_element("css selector", "canvas").screenshot_as_png
        webdriver.ActionChains(browser).click(viewer.find_element("css selector", ".legendtoggle")).perform()
        hidden = "return arguments[0].data[0].visible == 'legendonly'"
        pytest.importorskip("selenium.webdriver.support.wait").WebDriverWait(browser, 30).until(
            lambda _: browser.execute_script(hidden, viewer)
        )
        assert viewer.find_element("css selector", "canvas").screenshot_as_png != before

        assert not [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"]
        events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
        addresses = {x["params"]["request"]["url"] for x in events if x["method"] == "Network.requestWillBeSent"}
        assert {address for address in addresses if not address.startswith("data:")} == {page.as_uri()}
