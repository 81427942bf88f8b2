// Joins the chart and the panels, and answers the user.

const { title, plan: compiled } = JSON.parse(find("#data").textContent);
const [canvas, search] = [find("#chart"), find("#search")];
const chart = new Chart(canvas);

const rowActions = {
  hover(buffer) {
    chart.hovered = buffer;
    chart.redraw();
  },
  choose({ first_step, end_step, step }) {
    const width = Math.max(40, 1.5 * (end_step - first_step));
    chart.steps.show((first_step + end_step - width) / 2, width);
    chart.lanes.forEach((lane) => lane.addresses.zoom(0));
    chart.chosen = step?.index ?? first_step;
    chart.redraw();
  },
};

function showPlan(strategy) {
  const plan = prepare(strategy?.plan ?? compiled);
  const values = (memory) => memory.buffers.filter((buffer) => buffer.role === "value").length;
  chart.show(plan);
  chart.chosen = plan.memories.reduce((a, b) => (values(a) > values(b) ? a : b)).peak;
  showFigures(plan);
  showLegend(plan);
  showStrategies(compiled.strategies, strategy, showPlan);
  list();
}

// Lists what the search finds, or else what is live at the chosen step.
function list() {
  const { plan, chosen } = chart;
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  if (words.length > 0) {
    const found = plan.buffers.filter((buffer) => words.every((word) => buffer.words.includes(word)));
    chart.matches = new Set(found);
    showListing(`${counted(found.length, "buffer")} found`, "Click one to go there.", found, rowActions);
  } else {
    const step = plan.steps[chosen];
    const isPeak = plan.memories.some(({ peak, live }) => peak === chosen && live[peak] > 0);
    const note = step ? `${step.name} · ${step.kernel}` : "The run has no steps.";
    const live = plan.buffers.filter((buffer) => isLive(buffer, chosen));
    chart.matches = null;
    showListing(`Live at step ${chosen}${isPeak ? ", the peak" : ""}`, note, live, rowActions);
  }
  chart.redraw();
}

function chooseStep(index) {
  if (!chart.plan.steps[index]) return;
  chart.chosen = index;
  search.value = "";
  list();
}

function zoom(factor) {
  chart.steps.zoom(factor, Math.min(1, Math.max(0, chart.steps.share(chart.chosen + 0.5))));
  chart.redraw();
}

function showAll() {
  chart.lanes.forEach((lane) => lane.addresses.zoom(0));
  zoom(0);
}

const under = (event) => chart.locate(event.offsetX, event.offsetY);
let drag = null;

canvas.onpointerdown = (event) => {
  const { lane } = under(event);
  const starts = [chart.steps.start, lane?.addresses.start];
  drag = { x: event.clientX, y: event.clientY, lane, starts, hasMoved: false };
  canvas.setPointerCapture(event.pointerId);
};

canvas.onpointermove = (event) => {
  const found = drag ? {} : under(event);
  showTooltip(event, found, chart.plan.memories);
  if (found.buffer !== chart.hovered) rowActions.hover(found.buffer);
  if (!drag) return;
  const [right, down] = [event.clientX - drag.x, event.clientY - drag.y];
  const [{ steps }, { lane, starts }] = [chart, drag];
  drag.hasMoved ||= Math.hypot(right, down) > 3;
  steps.show(starts[0] - right / chart.width * steps.width, steps.width);
  lane?.addresses.show(starts[1] + down / lane.height * lane.addresses.width, lane.addresses.width);
  chart.redraw();
};

canvas.onpointerup = (event) => {
  if (drag?.hasMoved === false) chooseStep(under(event).step?.index);
  drag = null;
};

canvas.onpointerleave = (event) => {
  drag = null;
  showTooltip(event, {});
  rowActions.hover(null);
};

canvas.onwheel = (event) => {
  event.preventDefault();
  const { across, lane, up } = under(event);
  // With Shift, most systems report the wheel as moving sideways.
  const factor = Math.exp(-(event.deltaY || event.deltaX) / 400);
  if (event.shiftKey) lane?.addresses.zoom(factor, up);
  else chart.steps.zoom(factor, across);
  showTooltip(event, {});
  chart.redraw();
};

canvas.onkeydown = ({ key }) => {
  const move = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (move) chooseStep(chart.chosen + move);
};

canvas.ondblclick = find("#zoom-reset").onclick = showAll;
find("#zoom-in").onclick = () => zoom(2);
find("#zoom-out").onclick = () => zoom(0.5);
search.oninput = list;
new ResizeObserver(() => chart.redraw()).observe(canvas);
matchMedia("(prefers-color-scheme: dark)").onchange = () => chart.redraw();

document.title = `${title} · bayplan`;
find("#title").textContent = title;
find("#inputs").textContent = compiled.inputs.map((it) => `${it.name} [${it.shape.join(", ")}]`).join(" · ");
showPlan(compiled.strategies.find((it) => it.is_chosen));
