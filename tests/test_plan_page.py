"""The page of `bayplan plan --html`, in headless Chromium."""

import itertools
import json
import shutil
import subprocess

import onnx
import pytest
from playwright.sync_api import expect, sync_playwright

from cases import PROGRAM
from nets import Net
from text_models import DIGITS

HOSTILE = '</script><b>"\\ <!--<script> {data} \u2028é'
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
# How many of the canvas's pixels have the first colour of the legend, at its full strength.
COUNT_PIXELS = """async () => {
    await new Promise(requestAnimationFrame);
    const canvas = document.querySelector("canvas");
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const colour = getComputedStyle(document.querySelector("#legend .swatch")).backgroundColor;
    const [red, green, blue] = colour.match(/\\d+/g).map(Number);
    const wanted = new Uint32Array(new Uint8Array([red, green, blue, 255]).buffer)[0];
    return new Uint32Array(data.buffer).filter((pixel) => pixel === wanted).length;
}"""

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)


@pytest.fixture
def open_plan(browser, tmp_path):
    """Gives the page and the JSON. The page may neither fail nor fetch anything."""
    page, events = browser.new_page(viewport={"width": 1400, "height": 800}), []
    for event in ["pageerror", "request"]:
        page.on(event, lambda it: events.append(getattr(it, "url", it)))

    def open_plan(model, *flags):
        if isinstance(model, onnx.ModelProto):
            onnx.save(model, model := tmp_path / "<i>model.onnx")
        command = [PROGRAM, "plan", model, "--html", tmp_path / "plan.html", "--json", *flags]
        plan = json.loads(subprocess.check_output(command))
        page.goto((tmp_path / "plan.html").as_uri())
        page.evaluate("() => new Promise(requestAnimationFrame)")
        return page, plan

    yield open_plan
    page.close()
    assert events == [(tmp_path / "plan.html").as_uri()]


def chain(length):
    """Softmaxes, which fuse with nothing, and every tenth of which is read again later."""
    net = Net(0)
    values = [net.input("n", 16)]
    for index in range(length):
        skip = values[-50:-49] if index % 10 == 0 else []
        values.append(net.Softmax(net.Add(values[-1], *skip) if skip else values[-1]))
    return net.model(values[-1:])


def hover(page, across, down):
    box = page.locator("canvas").bounding_box()
    page.mouse.move(box["x"] + across * box["width"], box["y"] + down * box["height"])
    return page.locator("#tooltip").inner_text()


def test_names_stay_text(open_plan):
    model = chain(2)
    model.graph.input[0].name = model.graph.node[0].input[0] = HOSTILE + " in"
    model.graph.node[0].output[0] = model.graph.node[1].input[0] = HOSTILE
    page, _ = open_plan(model)
    assert HOSTILE + " in" in page.text_content("#inputs") and "<i>model.onnx" in page.title()
    assert "</script><b>" in hover(page, 0.3, 0.5)
    page.fill("#search", "</SCRIPT><b>")
    expect(page.locator("#listing h2")).to_have_text("1 buffer found")
    assert HOSTILE in page.text_content("#listing tbody")
    assert (page.locator("b, i").count(), page.locator("script").count()) == (0, 2)


def test_the_peak_and_what_is_live_there_are_listed(open_plan):
    page, plan = open_plan(DIGITS / "digits.onnx", "--dim", "batch=64")
    live_bytes = [step["live_bytes"] for step in plan["steps"]]
    peak = live_bytes.index(plan["live_peak_bytes"])
    for step, heading in [(peak, f"Live at step {peak}, the peak"), (peak + 1, f"{peak + 1}")]:
        live = [it for it in plan["buffers"] if it["first_step"] <= step < it["end_step"]]
        expect(page.locator("#listing h2")).to_contain_text(heading)
        expect(page.locator("#listing tr")).to_have_count(len(live))
        assert all(it["node"].split("`")[1] in page.text_content("#listing table") for it in live)
        page.press("canvas", "ArrowRight")


def test_five_thousand_buffers_can_be_searched_zoomed_and_moved(open_plan):
    page, plan = open_plan(chain(5000), "--dim", "n=64")
    assert len(plan["buffers"]) >= 5000

    def steps_in_sight():
        first, last = (int(hover(page, it, 0.92).split(":")[0].split()[1]) for it in [0.08, 0.98])
        return range(first, last)

    whole, pixels = steps_in_sight(), page.evaluate(COUNT_PIXELS)
    assert len(whole) > 4500
    name = plan["buffers"][4000]["node"].split("`")[1]
    page.fill("#search", name)
    assert 0 < page.evaluate(COUNT_PIXELS) < pixels
    page.click("#listing tr")
    near = steps_in_sight()
    assert len(near) < 100 and plan["buffers"][4000]["step"] in near

    hover(page, 0.5, 0.5)
    page.mouse.down()
    hover(page, 0.3, 0.5)
    page.mouse.up()
    assert steps_in_sight().start > near.start
    page.mouse.wheel(0, 600)
    page.evaluate("() => new Promise(requestAnimationFrame)")
    assert 2 * len(near) < len(steps_in_sight()) < len(whole)
    page.click("#zoom-reset")
    assert steps_in_sight() == whole


def test_tensils_strategies_are_compared(open_plan):
    page, plan = open_plan(DIGITS / "digits.onnx", "--target", DIGITS / "small.tarch")
    for position, it in enumerate(plan["strategies"]):
        row = page.locator("#strategies tbody tr").nth(position)
        expect(row).to_contain_text(f"{it['cycles']:,}" if it["cycles"] else "does not fit")
        if it["plan"]:
            row.click()
            expect(row).to_have_attribute("aria-current", "true")
            expect(page.locator("#figures")).to_contain_text(f"Buffers{len(it['plan']['buffers'])}")
    assert len(plan["strategies"]) == 5


def test_a_model_without_buffers_has_a_page(open_plan):
    net = Net(0)
    page, _ = open_plan(net.model([net.NonZero(net.Identity(net.input("n")))]))
    expect(page.locator("#incomplete")).to_be_visible()


@pytest.mark.parametrize(
    "flags",
    [
        ["--dim=batch=64", "--threads=2"],
        ["--dim=batch=4096", "--strategy=local-vars"],
        ["--target", DIGITS / "small.tarch"],
        ["--target", DIGITS / "small.tarch", "--strategy=local-isolated"],
    ],
)
def test_boxes_do_not_overlap_and_add_up_to_what_is_live(flags):
    command = [PROGRAM, "plan", DIGITS / "digits.onnx", "--json", *flags]
    plan = json.loads(subprocess.check_output(command))
    for index, step in enumerate(plan["steps"]):
        live = [it for it in plan["buffers"] if it["first_step"] <= index < it["end_step"]]
        live.sort(key=lambda it: (it["is_local"], it["offset"]))
        for low, high in itertools.pairwise(live):
            assert (
                low["is_local"] != high["is_local"]
                or low["offset"] + low["bytes"] <= high["offset"]
            )
        sizes = [it["bytes"] for it in live if not it["is_local"]]
        # The rest is alignment.
        assert 0 <= step["live_bytes"] - sum(sizes) <= 63 * len(sizes)
