"""The report in headless Chromium, with no network."""

import struct
from contextlib import contextmanager
from xml.etree import ElementTree

import pandas as pd
import pytest

from gdbench._report.document import Figure, Paragraph, Section, Table, Tabs, write_page
from gdbench._report.theme import COLOURS, Palette, linear_axis
from gdbench.analysis.spreadsheet import as_csv

SHOW_ALL = """() => {
    document.querySelectorAll('details').forEach(each => each.open = true);
    document.querySelectorAll('.view').forEach(each => each.hidden = false);
}"""
EMPTY_CHARTS = """() => [...document.querySelectorAll('.chart')]
    .filter(chart => !chart.querySelector('.role-mark:not(.mark-rect) path') || /NaN|Infinity/.test(chart.innerHTML))
    .map(chart => chart.ariaLabel)"""
SMALLEST_TEXT = """() => Math.min(...[...document.querySelectorAll('.chart text')].map(text => {
    const {a, b} = text.getScreenCTM();
    return parseFloat(getComputedStyle(text).fontSize) * Math.hypot(a, b);
}))"""
TOO_WIDE = """() => [document.documentElement, ...document.querySelectorAll('.chart')]
    .filter(element => element.scrollWidth > element.clientWidth + 1)
    .map(element => element.ariaLabel)"""
# It runs after the page's own listener, at the moment that the browser lays out the pages.
NOTE_WHAT_IS_PRINTED = f"""() => addEventListener('beforeprint', () => window.printed = {{
    empty: ({EMPTY_CHARTS})(),
    folded: document.querySelectorAll('details:not([open])').length,
}})"""
PHONE = 390
METHODS = [f"optax.a_method_with_a_long_name(variant={number})" for number in range(12)]
STATEMENT = "gap_{k+1} < ρ^{2k}·gap_0 if min_curvature > 0"
COSTS = pd.DataFrame({"Problem": ["far_a", "=1+1"]} | {method: [1 / 3, 2.0] for method in METHODS})


def figure(name):
    rows = pd.DataFrame({"x": range(12), "y": range(12), "method": METHODS})
    encoding = {
        "x": linear_axis("x", "Step"),
        "y": linear_axis("y", "Gap"),
        "color": Palette(METHODS).colour("method"),
        "tooltip": [{"field": "method"}],
    }
    spec = {"width": 900, "autosize": "fit-x", "data": {"name": "rows"}, "mark": "point", "encoding": encoding}
    return Figure(name, "Gaps", "Lower is better.", spec, {"rows": rows})


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """A page with a wide table, many tabs, formulas, and a folded section far down."""
    guarantees = pd.DataFrame({"Method": ["far_a"], "Statement": [STATEMENT], "Evidence": [f"opt_b: {STATEMENT}"]})
    summary = [
        figure("../My gaps"),
        Table("costs", "Costs", "Of my_opt and x^2.", COSTS),
        Table("guarantees", "Guarantees", "", guarantees),
        Paragraph("<b>x_k</b>", formula=True),
        Tabs({method: Paragraph(f"About {method}") for method in METHODS}),
    ]
    filler = [Paragraph("Words.")] * 100
    far = Section("far_a", [Tabs({"One": figure("one"), "Two": figure("two")}), figure("a"), figure("b")], folded=True)
    sections = [Section("Summary", summary), Section("Problems", [*filler, figure("above"), far, *filler])]
    return write_page("Small", sections, tmp_path_factory.mktemp("small") / "page.html")


@contextmanager
def opened(browser, path, height=800, width=1280, **options):
    problems = []
    viewport = {"width": width, "height": height}
    with browser.new_context(offline=True, viewport=viewport, **options) as context:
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


def saved(page, caption, kind):
    with page.expect_download() as download:
        page.locator("figure", has_text=caption).first.get_by_role("button", name=f"Save as {kind}").click()
    return download.value.suggested_filename, download.value.path().read_bytes()


def style(locator, name):
    return locator.evaluate("(element, name) => getComputedStyle(element)[name]", name)


def test_charts_and_tables_are_saved_and_charts_in_their_light_colours(browser, small):
    with opened(browser, small, color_scheme="dark") as page:
        name, svg = saved(page, "Gaps", "SVG")
        assert name == "my-gaps.svg"
        assert "Step" in ElementTree.fromstring(svg).itertext()
        assert COLOURS[0].encode() in svg

        name, png = saved(page, "Gaps", "PNG")
        (width,) = struct.unpack(">I", png[16:20])
        assert (name, png[1:4]) == ("my-gaps.png", b"PNG")
        assert width >= 2700

        name, csv = saved(page, "Costs", "CSV")
        assert (name, csv.decode()) == ("costs.csv", as_csv(COSTS))
        assert b"'=1+1" in csv
        assert "gdbench report DIR --export" in page.inner_text("footer")


def test_every_chart_is_legible_on_a_phone_and_has_its_own_name(browser, real, tmp_path):
    with opened(browser, real.report(tmp_path / "report.html"), width=PHONE) as page:
        draw_all(page)
        assert page.evaluate(EMPTY_CHARTS) == []
        assert page.evaluate(SMALLEST_TEXT) >= 9
        assert page.evaluate(TOO_WIDE) == []

        names = page.get_by_role("img").evaluate_all("charts => charts.map(chart => chart.ariaLabel)")
        assert len(set(names)) == page.locator(".chart").count()
        assert "boyd: Paths" in names


def test_a_window_that_narrows_keeps_charts_tabs_and_tables_usable(browser, small):
    with opened(browser, small) as page:
        page.wait_for_selector(".chart.drawn")
        page.set_viewport_size({"width": PHONE, "height": 800})
        page.wait_for_function(f"() => document.querySelector('.chart svg')?.getAttribute('width') < {PHONE}")
        assert page.evaluate(SMALLEST_TEXT) >= 9
        assert page.evaluate(TOO_WIDE) == []

        page.get_by_role("button", name=METHODS[-1]).click()
        assert page.get_by_text(f"About {METHODS[-1]}").is_visible()

        costs = page.locator("figure", has_text="Costs")
        assert costs.get_by_text("Scroll sideways").is_visible()
        before = costs.locator("td").first.bounding_box()
        costs.locator(".scroll").evaluate("box => box.scrollLeft = box.scrollWidth")
        last = costs.locator("td").last.bounding_box()
        assert costs.locator("td").first.bounding_box()["x"] == pytest.approx(before["x"], abs=1)
        assert last["x"] + last["width"] <= PHONE


def test_printing_draws_every_chart_and_column(browser, small):
    with opened(browser, small) as page:
        assert page.evaluate(EMPTY_CHARTS)
        page.evaluate(NOTE_WHAT_IS_PRINTED)
        page.pdf()
        assert page.evaluate("window.printed") == {"empty": [], "folded": 0}
        assert page.locator("details:not([open])").count() == 1

        page.emulate_media(media="print")
        page.set_viewport_size({"width": 710, "height": 800})
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert page.locator(".chart:visible").count() == page.locator(".chart").count()
        assert page.evaluate(TOO_WIDE) == []


def test_the_dark_theme_follows_the_system_but_not_onto_paper(browser, small):
    with opened(browser, small) as page:
        point = page.locator(".role-mark path").first
        title = page.locator(".role-axis-title text").first

        def colours():
            return style(page.locator("body"), "backgroundColor"), style(title, "fill"), style(point, "fill")

        light = colours()
        page.emulate_media(color_scheme="dark")
        assert colours() == ("rgb(20, 24, 31)", "rgb(228, 232, 238)", "rgb(154, 140, 255)")
        assert style(page.locator(".chart svg").first, "backgroundColor") == "rgba(0, 0, 0, 0)"

        point.hover()
        tooltip = page.locator("#vg-tooltip-element")
        tooltip.get_by_text(METHODS[0]).wait_for()
        assert style(tooltip, "backgroundColor") == "rgb(20, 24, 31)"

        page.emulate_media(media="print")
        assert colours() == light


def test_a_problem_in_a_table_opens_its_section(browser, small):
    with opened(browser, small) as page:
        assert page.locator("td a").all_text_contents() == ["far_a"]  # The method of that name is no link.
        heading = page.get_by_role("heading", name="far_a")
        for _ in range(2):
            page.locator("td a").click()
            page.locator("details:target .chart.drawn").first.wait_for()
            page.wait_for_function("() => Math.abs(document.querySelector(':target').getBoundingClientRect().y) < 50")
            heading.click()
            assert page.locator("details[open]:target").count() == 0


def test_only_formulas_are_typeset(browser, small):
    typeset = "gap<sub>k+1</sub> &lt; ρ<sup>2k</sup>·gap<sub>0</sub> if min_curvature &gt; 0"
    with opened(browser, small) as page:
        cells = page.locator("figure", has_text="Guarantees").locator("td").all()
        assert [cell.inner_html() for cell in cells] == ["far_a", typeset, f"opt_b: {typeset}"]
        assert page.locator("p:has(sub)").inner_html() == "&lt;b&gt;x<sub>k</sub>&lt;/b&gt;"
        assert page.get_by_text("Of my_opt and x^2.").is_visible()
