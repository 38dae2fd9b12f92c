"""The page, in a real browser."""

import io
import os
import shutil
from dataclasses import replace

import pytest
from PIL import Image
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.ui import Select

from deepaction.batch.page import write_page
from deepaction.batch.record import OrganMeasurement, Review, Row, ScanRecord
from deepaction.files.batch_folder import ScanSource

MARKUP = "<script>document.title='ran'</script> \"a\" &amp; b"
OFFLINE = "--disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync"


def start_browser(profile):
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    as_root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    for flag in "--headless", "--disable-gpu", "--window-size=1500,1000", *OFFLINE.split(), *as_root:
        options.add_argument(flag)
    options.add_argument(f"--user-data-dir={profile}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


def row(path, spleen_ml, error_mm, flags=(), verdict=None):
    organs = {"liver": OrganMeasurement(1500.0, (), 0.1)}
    organs |= {"spleen": OrganMeasurement(spleen_ml, flags, error_mm)} if spleen_ml else {}
    record = ScanRecord(path, None, "a #1", "", "done", organs=organs, not_found=("spleen",) * (not spleen_ml))
    record = replace(record, other_files=("segmentations/a #1.json",), message=path if path == MARKUP else "")
    return Row(record, verdict and Review(verdict, record, ScanSource()))


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with start_browser(tmp_path_factory.mktemp("profile")) as browser:
        yield browser


@pytest.fixture
def page(browser, tmp_path):
    rows = [
        row("ct2", 1000.0, 0.5, verdict="accepted"),
        row("ct10", 90.0, 1.5, ("check this",)),
        row("ct1", 200.0, 2.0, ("partial",), "rejected"),
        row("ct3", None, None),
        row(MARKUP, 300.0, 0.3),
        Row(ScanRecord(MARKUP, None, "", "", "failed", MARKUP)),
    ]
    Image.new("RGB", (1320, 440), "teal").save(jpeg := io.BytesIO(), "JPEG")
    write_page(tmp_path / "index.html", rows, ["liver", "spleen"], lambda row: jpeg.getvalue())
    browser.get((tmp_path / "index.html").as_uri())
    yield browser
    assert browser.get_log("browser") == []  # no script error, and nothing that the page's policy has to block


def shown(page):
    return [name.text for name in page.find_elements(By.CSS_SELECTOR, "#results .scan b") if name.is_displayed()]


def sort_by(page, heading):
    page.find_element(By.XPATH, f"//th/button[text()='{heading}']").click()
    return shown(page)


def choose(page, name, value):
    Select(page.find_element(By.NAME, name)).select_by_value(value)
    return shown(page)


def test_the_least_certain_come_first_and_each_heading_sorts(page):
    at_first = shown(page)
    assert at_first == ["ct10", "ct1", "ct2", MARKUP, "ct3"]
    assert sort_by(page, "Spleen") == ["ct10", "ct1", MARKUP, "ct2", "ct3"]
    assert sort_by(page, "Spleen") == ["ct2", MARKUP, "ct1", "ct10", "ct3"]
    assert sort_by(page, "Scan") == [MARKUP, "ct1", "ct2", "ct3", "ct10"]
    assert sort_by(page, "Certainty") == at_first


def test_the_filters_combine_and_tell_partial_from_check_this(page):
    looks = [page.find_element(By.CSS_SELECTOR, f"#results .{flag}") for flag in ("partial", "check-this")]
    assert len({tag.value_of_css_property("background-color") for tag in looks}) == 2
    assert choose(page, "flag", "check this") == ["ct10"]
    assert choose(page, "flag", "partial") == ["ct1"]
    assert choose(page, "flag", "not found") == ["ct3"]
    assert choose(page, "flag", "no flag") == ["ct2", MARKUP]
    assert choose(page, "verdict", "accepted") == ["ct2"]
    assert page.find_element(By.TAG_NAME, "output").text == "Showing 1 of 5"
    choose(page, "flag", "")
    assert choose(page, "verdict", "not reviewed") == ["ct10", MARKUP, "ct3"]


def test_a_click_enlarges_a_picture_and_a_click_or_escape_closes_it(page):
    picture, large = page.find_element(By.TAG_NAME, "img"), page.find_element(By.CSS_SELECTOR, "dialog canvas")
    for close in large.click, webdriver.ActionChains(page).send_keys(Keys.ESCAPE).perform:
        picture.click()
        assert large.size["width"] > 2 * picture.size["width"]
        assert page.find_element(By.TAG_NAME, "dialog").text == "ct10"
        colour = Image.open(io.BytesIO(large.screenshot_as_png)).getpixel((50, 50))
        assert colour[:3] == pytest.approx((0, 128, 128), abs=3)
        close()
        assert not large.is_displayed()


def test_a_link_opens_the_file(page, tmp_path):
    (tmp_path / "segmentations").mkdir()
    (tmp_path / "segmentations/a #1.json").write_text('"the report"')
    page.find_element(By.LINK_TEXT, ".json").click()
    assert "the report" in page.page_source


def test_markup_in_names_stays_text(page):
    assert page.title == "DeepAction cohort" and len(page.find_elements(By.TAG_NAME, "script")) == 1
    assert page.find_element(By.TAG_NAME, "body").text.count(MARKUP) == 4
