// The canvas: a lane of boxes for each memory, and under them a lane of steps.

const MARGIN = { left: 66, right: 8, bottom: 34 };
const HEADING = 24;
const LIVE_LANE = 34;
const STEP_LANE = 36;
const MOST_TICKS = 6;
const FONT = "12px system-ui, sans-serif";

// The part of an axis that is in sight.
class Span {
  constructor(length, least) {
    Object.assign(this, { length: Math.max(length, 1), least });
    this.show(0, this.length);
  }

  show(start, width) {
    this.width = Math.min(this.length, Math.max(this.least, width));
    this.start = Math.max(0, Math.min(this.length - this.width, start));
  }

  zoom(factor, share = 0.5) {
    const fixed = this.at(share);
    this.show(this.start, this.width / factor);
    this.show(fixed - share * this.width, this.width);
  }

  at(share) { return this.start + share * this.width; }
  share(value) { return (value - this.start) / this.width; }

  ticks(step) {
    const first = Math.ceil(this.start / step);
    const count = Math.floor((this.start + this.width) / step) - first + 1;
    return Array.from({ length: count }, (_, index) => (first + index) * step);
  }
}

class Chart {
  constructor(canvas) {
    Object.assign(this, { canvas, pen: canvas.getContext("2d"), matches: null, hovered: null });
  }

  show(plan) {
    this.plan = plan;
    this.steps = new Span(plan.steps.length, 4);
    this.lanes = plan.memories.map((memory) => ({ memory, addresses: new Span(memory.end, 256) }));
    this.redraw();
  }

  // However often it is asked, it draws once a frame.
  redraw() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      this.draw();
    });
  }

  x(step) { return MARGIN.left + this.steps.share(step) * this.width; }
  y(lane, address) { return lane.top + (1 - lane.addresses.share(address)) * lane.height; }

  // What is under a point of the canvas, and how far along each axis that is.
  locate(x, y) {
    const across = (x - MARGIN.left) / this.width;
    if (!(across >= 0 && across < 1)) return { across };
    const step = this.plan.steps[Math.floor(this.steps.at(across))];
    const lane = this.lanes.find((it) => y >= it.top && y <= it.top + it.height);
    if (!lane) return { across, step };
    const up = 1 - (y - lane.top) / lane.height;
    const address = lane.addresses.at(up);
    // A box of less than a pixel is drawn larger, and is found within that much.
    const [slackX, slackY] = [this.steps.width / this.width, lane.addresses.width / lane.height];
    const outside = (value, low, high) => Math.max(low - value, value - high, 0);
    let [buffer, nearest] = [null, 1.5];
    for (const it of lane.memory.buffers) {
      const distance = outside(this.steps.at(across), it.first_step, it.end_step) / slackX
        + outside(address, it.offset, it.offset + it.bytes) / slackY;
      if (distance < nearest) [buffer, nearest] = [it, distance];
    }
    return { across, step, lane, up, buffer };
  }

  draw() {
    const { canvas, pen } = this;
    const [width, height] = [canvas.clientWidth, canvas.clientHeight];
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, { font: FONT, textBaseline: "middle" });
    const style = getComputedStyle(canvas);
    const names = ["paper", "ink", "quiet", "faint", "rule", "peak", "group"];
    this.colours = Object.fromEntries(names.map((it) => [it, style.getPropertyValue(`--${it}`)]));

    this.width = width - MARGIN.left - MARGIN.right;
    const stepsTop = height - MARGIN.bottom - STEP_LANE;
    const each = (stepsTop - HEADING) / this.lanes.length;
    this.lanes.forEach((lane, at) => {
      Object.assign(lane, { top: at * each + HEADING, height: each - HEADING - LIVE_LANE });
      this.drawAxis(lane);
      this.clipped(lane.top, lane.height, () => this.drawBuffers(lane));
      this.clipped(lane.top, each, () => this.drawLiveBytes(lane));
      this.clipped(lane.top - HEADING, each, () => this.drawPeak(lane));
    });
    this.clipped(stepsTop - HEADING, STEP_LANE + HEADING, () => this.drawSteps(stepsTop));
    this.drawStepAxis(stepsTop + STEP_LANE);
  }

  clipped(top, height, draw) {
    this.pen.save();
    this.pen.beginPath();
    this.pen.rect(MARGIN.left, top, this.width, height);
    this.pen.clip();
    draw();
    this.pen.restore();
  }

  fill(colour, ...box) {
    this.pen.fillStyle = colour;
    this.pen.fillRect(...box);
  }

  write(text, x, y, colour, textAlign = "left") {
    Object.assign(this.pen, { fillStyle: colour, textAlign });
    this.pen.fillText(text, x, y);
  }

  stepsInSight() {
    const { start, width } = this.steps;
    return this.plan.steps.slice(Math.floor(start), Math.ceil(start + width));
  }

  drawAxis(lane) {
    const { quiet, rule } = this.colours;
    const step = 2 ** Math.max(0, Math.ceil(Math.log2(lane.addresses.width * 44 / lane.height)));
    for (const address of lane.addresses.ticks(step)) {
      const y = Math.round(this.y(lane, address));
      const digits = Math.max(3, Math.ceil(Math.log10(address / step + 1)) + 1);
      this.fill(rule, MARGIN.left - 4, y, this.width + 4, 1);
      this.write(size(address, digits), MARGIN.left - 7, y, quiet, "right");
    }
    this.write("live", MARGIN.left - 7, lane.top + lane.height + LIVE_LANE - 8, quiet, "right");
  }

  drawBuffers(lane) {
    const { pen, colours, steps } = this;
    const shade = (colour, first, end) =>
      this.fill(colour, this.x(first), lane.top, Math.max(this.x(end) - this.x(first), 2), lane.height);
    pen.globalAlpha = 0.12;
    for (const { first, end } of this.plan.groups) shade(colours.group, first, end);

    for (const buffer of lane.memory.buffers) {
      if (buffer.end_step < steps.start || buffer.first_step > steps.at(1)) continue;
      pen.globalAlpha = !this.matches || this.matches.has(buffer) ? 1 : 0.15;
      const box = this.boxOf(lane, buffer);
      this.fill(buffer.colour, ...box);
      this.label(buffer, box);
    }
    pen.globalAlpha = 0.16;
    shade(colours.ink, this.chosen, this.chosen + 1);
    pen.globalAlpha = 1;
    Object.assign(pen, { strokeStyle: colours.ink, lineWidth: 2 });
    if (lane.memory.buffers.includes(this.hovered)) pen.strokeRect(...this.boxOf(lane, this.hovered));
  }

  // A bar for each step, under the boxes.
  drawLiveBytes({ memory: { live, peak }, top, height }) {
    const bar = (colour, index, least) => {
      const tall = Math.max(1, (LIVE_LANE - 6) * live[index] / live[peak]);
      const width = Math.max(this.stepWidth(), least);
      this.fill(colour, this.x(index), top + height + LIVE_LANE - tall, width, tall);
    };
    for (const { index } of this.stepsInSight()) bar(this.colours.faint, index, 1);
    bar(this.colours.ink, this.chosen, 2);
    bar(this.colours.peak, peak, 2);
  }

  stepWidth() {
    const each = this.width / this.steps.width;
    return each > 4 ? each - 1 : Math.max(each, 1);
  }

  // Cut to the lane, with a gap to its neighbours where there is room for one.
  boxOf(lane, buffer) {
    const left = Math.max(this.x(buffer.first_step), MARGIN.left - 2);
    const right = Math.min(this.x(buffer.end_step), MARGIN.left + this.width + 2);
    const top = Math.max(this.y(lane, buffer.offset + buffer.bytes), lane.top - 4);
    const bottom = Math.min(this.y(lane, buffer.offset), lane.top + lane.height + 4);
    const shrunk = (length) => (length > 4 ? length - 1 : Math.max(length, 1));
    const height = shrunk(bottom - top);
    return [left, bottom - height, shrunk(right - left), height];
  }

  // The longest label that fits, and upright only if none fits across.
  label({ labels }, [x, y, width, height]) {
    const fitting = (along, across) =>
      across >= 13 && along >= 24 && labels.find((it) => this.pen.measureText(it).width + 6 <= along);
    const level = fitting(width, height);
    const text = level || fitting(height, width - 6);
    if (!text) return;
    this.pen.save();
    this.pen.translate(x + width / 2, y + height / 2);
    if (!level) this.pen.rotate(-Math.PI / 2);
    this.write(text, 0, 0, "#10161f", "center");
    this.pen.restore();
  }

  drawPeak(lane) {
    const { name, live, peak, end } = lane.memory;
    const [heading, y] = [`${name}, ${size(end)}`, lane.top - HEADING / 2 + 1];
    this.pen.font = `600 ${FONT}`;
    this.write(heading, MARGIN.left, y, this.colours.ink);
    const [left, right] = [this.x(peak), Math.max(this.x(peak + 1), this.x(peak) + 2)];
    if (!live[peak] || right < MARGIN.left || left > MARGIN.left + this.width) return;
    const text = `peak: ${size(live[peak])} at step ${peak}`;
    const free = MARGIN.left + this.pen.measureText(heading).width + 16;
    const last = MARGIN.left + this.width - this.pen.measureText(text).width;
    this.write(text, Math.max(free, Math.min(left, last)), y, this.colours.peak);
    Object.assign(this.pen, { strokeStyle: this.colours.peak, lineWidth: 1.5 });
    this.pen.strokeRect(left, lane.top - 1, right - left - 1, lane.height + 1);
  }

  // A step is a stack with a tick for each operation that is fused into it.
  drawSteps(top) {
    const [width, pitch] = [this.stepWidth(), STEP_LANE / MOST_TICKS];
    for (const { index, parts, colour, site } of this.stepsInSight()) {
      for (let tick = 0; tick < Math.min(parts.length, MOST_TICKS); tick++) {
        const shown = site === "host" ? this.colours.ink : colour;
        this.fill(shown, this.x(index), top + tick * pitch, width, pitch - 1.5);
      }
    }
    for (const { first, end } of this.plan.groups) {
      const [left, right] = [Math.max(this.x(first), MARGIN.left), this.x(end) - 1];
      this.fill(this.colours.group, left, top - 6, Math.max(right - left, 0), 3);
      const text = ["in the cache, in bands", "in the cache", ""]
        .find((it) => this.pen.measureText(it).width <= Math.max(right - left, 0));
      this.write(text, left, top - 14, this.colours.group);
    }
  }

  drawStepAxis(bottom) {
    const { quiet } = this.colours;
    const least = Math.max(1, this.steps.width * 60 / this.width);
    const power = 10 ** Math.floor(Math.log10(least));
    const step = [1, 2, 5, 10].map((it) => it * power).find((it) => it >= least);
    for (const index of this.steps.ticks(step).filter((it) => it < this.plan.steps.length)) {
      this.write(index, this.x(index + 0.5), bottom + 9, quiet, "center");
    }
    this.write("fused", MARGIN.left - 7, bottom - STEP_LANE + 6, quiet, "right");
    const caption = "Steps, with a tick for each operation that is fused into one";
    this.write(caption, MARGIN.left + this.width / 2, bottom + 26, quiet, "center");
  }
}
