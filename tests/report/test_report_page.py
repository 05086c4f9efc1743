"""Tests of report.html in Chromium, which is required in CI."""

import os
import shutil
import subprocess

import pytest
from PIL import Image

import soccer
from soccer.report.text import select_replays

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(
    not CHROMIUM and os.environ.get("CI") != "true", reason="needs chromium on PATH"
)
NAME = "</script><img src=x onerror=\"document.title='run'\">"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    keepers = ["intercept", soccer.variant("sway", name=NAME)]
    fields = {"shooter": "near", "runs": 2, "test_episodes": 200, "vary": {"keeper": keepers}}
    directory = tmp_path_factory.mktemp("report")
    return soccer.run(soccer.Experiment(name=NAME, **fields), directory, workers=1)


@pytest.fixture(scope="module")
def page(results, tmp_path_factory):
    """Yield a standalone copy of the page, which must raise no errors and stay offline."""
    from playwright.sync_api import sync_playwright

    assert CHROMIUM, "CI needs chromium on PATH"
    page_path = tmp_path_factory.mktemp("alone") / "report.html"
    shutil.copy(soccer.write_report(results, formats=["svg", "png", "pdf"]), page_path)
    requests, errors = [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page(offline=True)
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.clock.install()
        page.goto(page_path.as_uri())
        yield page
    probe_path = page_path.parent / "figures/comparison.svg"
    assert (requests, errors) == ([page_path.as_uri(), probe_path.as_uri()], [])


@pytest.fixture(scope="module")
def replays(results):
    return [replay for cell in (0, 1) for replay in select_replays(results.replays[cell])]


def get_ball_position(page):
    return [float(page.get_attribute("#ball", name)) for name in ("cx", "cy")]


def test_page_escapes_names_and_loads_figures(page):
    assert page.title() == page.inner_text("h1") == NAME
    assert NAME in page.inner_text("#summary")
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True]


@pytest.mark.parametrize("width", [1280, 360])
def test_page_fits_viewport_width(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_seeking_matches_simulated_positions(page, replays):
    assert page.locator("#episode option").count() == len(replays) > 2
    for index, replay in enumerate(replays):
        page.select_option("#episode", index=index)
        for fraction in (0.5, 0, 1):
            page.fill("#slider", str(fraction))
            moment = replay.at(fraction * replay.time[-1])
            assert get_ball_position(page) == pytest.approx([moment["ball_x"], moment["ball_y"]])


def test_play_advances_and_pause_stops_playback(page, replays):
    page.clock.pause_at(page.evaluate("Date.now() / 1000 + 3600"))
    page.select_option("#episode", index=0)
    start, replay = get_ball_position(page), replays[0]
    page.click("#play")
    page.clock.run_for(100)
    assert page.inner_text("#play") == "Pause" and get_ball_position(page) != start
    page.click("#play")
    paused = get_ball_position(page)
    page.clock.run_for(100)
    assert page.inner_text("#play") == "Play" and get_ball_position(page) == paused
    page.click("#play")
    page.clock.run_for(round(1000 * replay.time[-1]) + 100)
    assert get_ball_position(page) == pytest.approx([replay.ball_x[-1], replay.ball_y[-1]])
    assert page.inner_text("#play") == "Play"


def test_player_shows_decisions_kick_and_outcome(page, replays):
    index, replay = next(pair for pair in enumerate(replays) if pair[1].kick_time)
    page.select_option("#episode", index=index)
    assert page.inner_text("#actions") == "Shooter: dribble. Keeper: intercept."
    assert page.is_hidden("#outcome") and page.is_hidden("#kick")
    page.press("#slider", "ArrowRight")
    assert page.inner_text("#clock").startswith("0.10 /")
    page.fill("#slider", "1")
    assert page.inner_text("#actions") == "Shooter: shoot. Keeper: intercept."
    assert page.locator("#pitch text").all_text_contents() == ["shoot", "intercept"]
    assert page.is_visible("#kick") and page.inner_text("#outcome") == replay.outcome


def test_playback_respects_selected_speed(page):
    page.clock.pause_at(page.evaluate("Date.now() / 1000 + 3600"))
    page.select_option("#episode", index=0)
    page.select_option("#speed", "0.1")
    page.click("#play")
    page.clock.run_for(1016)
    page.select_option("#speed", "1")
    assert page.inner_text("#clock").startswith("0.10 /")


def test_player_restores_selected_episode_after_back_navigation(page, replays):
    second_page = page.context.browser.new_page()
    second_page.goto(page.url)
    second_page.select_option("#episode", index=1)
    second_page.goto("about:blank")
    second_page.go_back()
    second_page.wait_for_function("document.getElementById('episode').selectedIndex === 1")
    replay = replays[1]
    second_page.wait_for_function(
        f"document.getElementById('ball').getAttribute('cx') == {replay.ball_x[0]}"
    )
    assert replay.outcome in second_page.inner_text("#description")


def test_keyboard_keeps_pitch_in_view_and_space_toggles_playback(page):
    page.set_viewport_size({"width": 1280, "height": 800})
    page.clock.pause_at(page.evaluate("Date.now() / 1000 + 3600"))
    page.select_option("#episode", index=0)
    page.locator("figcaption a:visible").last.focus()
    for expected_id in ("episode", "play", "speed", "slider"):
        page.keyboard.press("Tab")
        assert page.evaluate("document.activeElement.id") == expected_id
        box = page.locator("#player").bounding_box()
        assert 0 <= box["y"] <= 800 - box["height"]
    page.evaluate("addEventListener('keydown', event => window.lastKeyEvent = event)")
    for expected_label in ("Pause", "Play"):
        page.keyboard.press("Space")
        assert page.inner_text("#play") == expected_label
        assert page.evaluate("lastKeyEvent.defaultPrevented")  # The default action is to scroll.


def test_phone_shows_whole_figure_and_enlarges_it_on_request(page):
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.locator("img").bounding_box()["width"] <= 390
    page.check(".zoom input")
    inches = page.evaluate("+document.images[0].style.getPropertyValue('--inches')")
    assert 8 / 72 * page.locator("img").bounding_box()["width"] / inches >= 9.9  # Pixels of 8 pt.
    page.uncheck(".zoom input")


def test_phone_shows_p_values_and_usable_controls(page):
    page.set_viewport_size({"width": 390, "height": 800})
    p_value_box = page.locator("#comparisons td").last.bounding_box()
    assert p_value_box["x"] + p_value_box["width"] <= 390
    assert page.locator("#slider").bounding_box()["width"] >= 220
    page.select_option("#episode", index=page.locator("#episode option").count() - 1)
    assert page.inner_text("#cell-name") == NAME
    assert NAME not in "".join(page.locator("#episode option").all_inner_texts())


def test_standalone_page_downloads_figures_and_hides_dead_links(page, results):
    assert page.is_visible("#standalone")
    links = page.locator("a:not([href^='#']):visible")
    assert links.all_inner_texts() == ["SVG", "PNG", "PDF"]
    downloads = []
    for link in links.all():
        with page.expect_download() as download:
            link.click()
        downloads.append(download.value)
    svg, png, pdf = downloads
    assert png.suggested_filename == "comparison.png"
    for download, name in ((svg, "comparison.svg"), (pdf, "comparison.pdf")):
        assert download.suggested_filename == name
        assert download.path().read_bytes() == (results.folder / "figures" / name).read_bytes()
    with (
        Image.open(png.path()) as image,
        Image.open(results.folder / "figures/comparison.png") as file,
    ):
        assert image.size == pytest.approx(file.size, abs=300 / 96)  # One CSS pixel.
        assert image.info["dpi"] == file.info["dpi"]
        assert image.convert("L").getextrema() == pytest.approx(file.convert("L").getextrema())


def test_page_in_its_directory_links_word_table_with_instruction(page, results):
    second_page = page.context.browser.new_page()
    second_page.goto((results.folder / "report.html").as_uri(), wait_until="networkidle")
    assert second_page.is_hidden("#standalone")
    second_page.click("a[href='tables/summary.html']")
    second_page.wait_for_url("**/summary.html")
    assert "paste it" in second_page.evaluate("getComputedStyle(document.body, '::before').content")
    second_page.keyboard.press("Control+A")
    selection = second_page.evaluate("getSelection().toString()")
    assert "intercept" in selection and "paste it" not in selection


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext")
def test_printed_page_omits_player_and_has_no_orphan_headings(page, tmp_path):
    page.pdf(path=tmp_path / "report.pdf", format="A4")
    text = subprocess.check_output(
        ["pdftotext", "-layout", tmp_path / "report.pdf", "-"], text=True
    )
    headings = page.locator("h2, h3").all_inner_texts()
    assert "Question and answer" in text and "Replays" not in text and "LaTeX" not in text
    assert not {page_text.strip().split("\n")[-1].strip() for page_text in text.split("\f")} & {
        *headings
    }
