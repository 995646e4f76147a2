"""The page, in a real browser, on the real service with a key."""

import shutil
from urllib.parse import urlencode

import httpx
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from calibrant.demo import lorenz63
from support.metrics import tool
from support.models import write_surrogate
from support.service import serve

HOSTILE = ["<img src=x onerror=alert(1)>", "\"'><script>alert(1)", "a#b?c=d&e%2F+\\", "__proto__", "é数据🙂", "w" * 200]
CHANNELS = ["<b>x", "y & z", "constructor"]
WIDE, MANY = 3000, 103


def calibrate_all(service, toy, wide):
    inputs = toy.draw(32, 1)
    for shift in (1, 2):
        service.ok("/calibrate", model="toy", domain="paired", inputs=inputs, outputs=1.2 * toy(inputs) + shift)
    service.ok("/evaluate", model="toy", domain="paired", inputs=inputs, outputs=1.2 * toy(inputs) + 2, interval=0.9)
    for name in HOSTILE:
        service.ok("/calibrate", model="toy", domain=name, outputs=toy(inputs) + 9 * toy.outputs.std(0))
    service.ok("/calibrate", model="wide", domain="a", inputs=inputs, outputs=wide(inputs) + 1)
    service.ok("/calibrate", domain="lorenz", trajectory=lorenz63(300), output_names=CHANNELS)
    service.ok("/calibrate", domain="flat", trajectory=np.ones(50))
    for index in range(MANY):
        service.ok("/calibrate", model="whiten", domain=f"site-{index:03}", inputs=inputs[:, :3] * [1, 1, 0])


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("google-chrome") or tool("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture(scope="module")
def service(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    toy, wide = write_surrogate(folder / "models/toy"), write_surrogate(folder / "models/wide", outputs=WIDE)
    shutil.copytree(folder / "models/toy", folder / "models/unused")
    (folder / "models/broken").mkdir()
    (folder / "models/broken/manifest.json").write_text("{")
    with serve(folder, api_key="writer", read_key="reader") as running:
        calibrate_all(running, toy, wide)
        yield running


@pytest.fixture
def page(browser, service):
    """A tab that fails its test on a script error, a dialog, a policy violation or a request to another site."""
    tab, faults = browser.new_page(), []
    tab.set_default_timeout(20_000)
    expect.set_options(timeout=20_000)
    tab.on("pageerror", lambda error: faults.append(error))
    tab.on("dialog", lambda dialog: faults.append(dialog.message))
    tab.on("console", lambda line: line.type != "error" or "load resource" in line.text or faults.append(line.text))
    tab.on("request", lambda request: request.url.startswith(service.url) or faults.append(request.url))
    yield tab
    tab.close()
    assert faults == []


def enter_key(page, key):
    page.get_by_label("API key").fill(key)
    page.get_by_role("button", name="Continue").click()


def visit(page, service, **place):
    page.goto(f"{service.url}/#{urlencode(place)}")
    enter_key(page, "reader")
    expect(page.locator("h1, [role=alert]").first).to_be_visible()


def card(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title, exact=True))


def fact(page, label):
    return page.locator(f"dt:text-is('{label}') + dd")


def test_the_files_need_no_key_and_nothing_else_is_served(service):
    with httpx.Client(base_url=service.url, trust_env=False) as http:
        assert "default-src 'none'" in http.get("/").headers["Content-Security-Policy"]
        assert http.get("/page/main.js").headers["Content-Type"].startswith("text/javascript")
        assert {http.get(f"/page/{name}").status_code for name in ("absent.js", "..%2F__init__.py")} == {404}


def test_it_asks_for_the_key_and_can_forget_it(page, service):
    page.goto(service.url)
    enter_key(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("That key is wrong")
    enter_key(page, "reader")
    expect(page.locator("h1")).to_have_text("toy")
    page.reload()
    expect(page.locator("nav a span")).to_have_text(["broken", "forecast", "toy", "unused", "whiten", "wide"])
    assert "reader" not in page.url
    page.get_by_role("button", name="Forget the key").click()
    expect(page.get_by_label("API key")).to_be_visible()
    expect(page.locator("nav a")).to_have_count(0)


def test_a_paired_domain_shows_its_figures_charts_and_versions(page, service):
    visit(page, service, model="toy", domain="paired")
    expect(page.locator("h2")).to_have_text(
        [
            *("Error by output", "Predicted against observed", "Covariance", "Largest remaining errors"),
            *("Last evaluation", "Versions"),
        ]
    )
    expect(card(page, "Covariance").locator("canvas")).to_have_count(3)
    for version in (2, 1):
        page.get_by_role("link", name=f"Version {version}").click()
        expect(page.locator("header .badge").first).to_have_text(f"Version {version}")
        diagnostics = service.http.get(f"/models/toy/domains/paired?version={version}").json()["diagnostics"]
        assert float(fact(page, "Error before").inner_text()) == pytest.approx(diagnostics["source_error"], rel=0.01)
        tips = card(page, "Error by output").locator(".before title").all_text_contents()
        shown = {name: float(value) for name, value in (tip.split(": ") for tip in tips)}
        assert [shown[f"y{index}"] for index in range(3)] == pytest.approx(diagnostics["source_error_by_output"], 0.01)
    expect(page.locator("header")).to_contain_text("Not active")


def test_hostile_names_stay_text_and_lead_to_their_domains(page, service):
    visit(page, service, model="toy")
    for name in HOSTILE:
        page.get_by_role("link", name=name, exact=True).click()
        expect(page.locator("h1")).to_have_text(name)
        expect(card(page, "Covariance").locator("canvas")).to_have_count(3)
        expect(page.locator("main img, main script, [role=alert]")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        page.go_back()


def test_a_forecast_shows_each_channel_with_its_band(page, service):
    visit(page, service, model="forecast", domain="lorenz")
    expect(page.locator("option")).to_have_text(CHANNELS)
    page.get_by_label("Channel").select_option(index=2)
    expect(card(page, "Forecast").get_by_role("img")).to_have_attribute("aria-label", "constructor by Steps ahead")
    expect(page.locator("polygon.band")).to_be_visible()
    expect(card(page, "Error by step").locator("circle").first).to_be_visible()

    page.goto(f"{service.url}/#model=forecast&domain=flat")
    expect(page.locator("h1")).to_have_text("flat")
    expect(page.locator("polyline.line")).to_have_count(1)


def test_thousands_of_outputs_make_a_small_chart_that_keeps_the_worst(page, service):
    visit(page, service, model="wide", domain="a")
    errors = service.http.get("/models/wide/domains/a").json()["diagnostics"]["calibrated_error_by_output"]
    tips = card(page, "Error by output").locator(".after title").all_text_contents()
    assert len(tips) <= 400 < len(errors)
    assert f"y{np.argmax(errors)}" in {tip.split(":")[0] for tip in tips}


def test_pages_list_every_domain_once_and_one_opens_by_name(page, service):
    visit(page, service, model="whiten")
    for first in range(0, MANY, 50):
        if first:
            page.get_by_role("link", name="Next page").click()
        expect(page.locator("tbody a")).to_have_text([f"site-{index:03}" for index in range(MANY)[first : first + 50]])
    expect(page.get_by_role("link", name="Next page")).to_have_count(0)
    page.get_by_label("Domain name").fill("site-007")
    page.keyboard.press("Enter")
    expect(card(page, "Fidelity by channel").locator("circle")).to_have_count(2)
    (warning,) = service.http.get("/models/whiten/domains/site-007").json()["warnings"]
    expect(page.get_by_role("note")).to_contain_text(warning["message"])


@pytest.mark.parametrize(
    ("place", "message"),
    [
        ({"model": "toy", "domain": "<u>absent"}, "<u>absent"),
        ({"model": "toy", "domain": "paired", "version": "9"}, "Version 9 is not kept"),
        ({"model": "broken"}, "manifest"),
        ({"model": "unused"}, "No domains yet"),
    ],
)
def test_what_is_missing_is_explained(page, service, place, message):
    visit(page, service, **place)
    expect(page.locator("main")).to_contain_text(message)


def test_the_api_docs_work_with_no_other_site(page, service):
    page.goto(f"{service.url}/docs")
    page.get_by_role("button", name="Authorize").click()
    page.locator(".modal-ux input").fill("writer")
    page.get_by_role("button", name="Apply credentials").click()
    page.locator(".modal-ux .btn-done").click()
    page.locator('.opblock-summary-path[data-path="/calibrate"]').click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table tbody .response-col_status")).to_have_text("200")
    assert service.http.delete("/models/forecast/domains/example").status_code == 200
    # Browsers fetch the icon outside the tab, where its listener would not see the request.
    for link in page.eval_on_selector_all("link", "links => links.map(link => link.href)"):
        assert link.startswith(service.url) and httpx.get(link, trust_env=False).status_code == 200
