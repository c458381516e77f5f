"""The report in headless Chromium, with no network."""

from contextlib import contextmanager

SHOW_ALL = """() => {
    document.querySelectorAll('details').forEach(each => each.open = true);
    document.querySelectorAll('.view').forEach(each => each.hidden = false);
}"""
EMPTY_CHARTS = """() => [...document.querySelectorAll('.chart')]
    .filter(chart => !chart.querySelector('.role-mark path') || /NaN|Infinity/.test(chart.innerHTML))
    .map(chart => chart.ariaLabel)"""


@contextmanager
def opened(browser, path, height=800):
    problems = []
    with browser.new_context(offline=True, viewport={"width": 1280, "height": height}) as context:
        page = context.new_page()
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("request", lambda request: request.url == path.as_uri() or problems.append(request.url))
        page.goto(path.as_uri())
        yield page
    assert problems == []


def draw_all(page):
    page.evaluate(SHOW_ALL)
    while (waiting := page.query_selector(".chart:not(.drawn)")) is not None:
        waiting.evaluate("chart => chart.scrollIntoView()")
        page.wait_for_function("chart => chart.classList.contains('drawn')", arg=waiting)


def test_every_chart_is_drawn_and_the_first_screen_has_the_answers(browser, real, tmp_path):
    with opened(browser, real.report(tmp_path / "report.html")) as page:
        for question in ("Did anything break?", "Which method won?", "By how much?"):
            box = page.locator(".card", has_text=question).bounding_box()
            assert box["y"] + box["height"] < 800
        page.wait_for_selector(".chart.drawn")
        assert page.locator(".chart:not(.drawn)").count() > 10  # Those far down wait until they are needed.

        tabs = page.locator(".tabs", has_text="Convergence against").first
        tabs.get_by_role("button", name="Time").click()
        tabs.get_by_text("Time (seconds)").wait_for()

        draw_all(page)
        assert page.evaluate(EMPTY_CHARTS) == []
        assert page.locator(".role-axis-title").count() == 2 * page.locator(".chart").count()


def test_hostile_names_stay_text(browser, hostile, hostile_names, tmp_path):
    with opened(browser, hostile.report(tmp_path / "report.html")) as page:
        draw_all(page)
        assert page.evaluate("window.attacked") is None
        assert page.locator("img").count() == 0
        assert page.evaluate(EMPTY_CHARTS) == []
        assert set(hostile_names) <= set(page.locator(".named").all_text_contents())
        assert set(hostile_names[2:]) <= set(page.locator(".role-legend-label").all_text_contents())
