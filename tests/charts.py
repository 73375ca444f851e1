"""Finding places on the report's charts, and reading their labels."""

import re

from playwright.sync_api import expect


def chart(page, title):
    """It is scrolled into view, which is when it is drawn."""
    found = page.get_by_label(f"Chart of {title}", exact=True)
    expect(found).to_have_count(1)
    found.evaluate("chart => chart.scrollIntoView({block: 'center'})")
    found.evaluate("() => new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    expect(found).to_have_attribute("data-to", re.compile("."))
    return found


def visible_steps(chart):
    return tuple(int(chart.get_attribute(f"data-{end}")) for end in ("from", "to"))


def point_at(chart, step):
    """A place on the screen that is under the curve at this step."""
    box, (first, last) = chart.bounding_box(), visible_steps(chart)
    start, length = (float(chart.get_attribute(f"data-{name}")) for name in ("start", "length"))
    return box["x"] + start + length * (step - first) / (last - first), box["y"] + box["height"] - 2


def numbers_in_label(chart, run):
    """The numbers in each line of the label, which must name the run."""
    expect(chart.locator("output")).to_contain_text(run)
    lines = [line.removeprefix(run) for line in chart.locator("output div").all_inner_texts()]
    return [[float(each.replace(",", "")) for each in re.findall(r"-?\d[\d,.]*(?:e-?\d+)?", line)] for line in lines]


def tap(chart, step):
    """Playwright cannot touch in Firefox, so that gets the events which a finger causes."""
    x, y = point_at(chart, step)
    if is_chromium(chart.page):
        chart.page.touchscreen.tap(x, y)
        return
    for name in ("pointerdown", "pointerup", "pointerleave", "click"):
        chart.dispatch_event(name, {"pointerType": "touch", "clientX": x, "clientY": y})


def is_chromium(page):
    return page.context.browser.browser_type.name == "chromium"


def type_step(page, field, step):
    page.locator(field).press_sequentially(str(step))
    page.locator(field).press("Enter")
