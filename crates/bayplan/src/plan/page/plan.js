// A plan's JSON, with what the chart and the panels need worked out once.

const PALETTE = ["#4e8fd6", "#f0993e", "#59ab63", "#a97fd0", "#e2c245", "#4dbcc4", "#e383ab", "#a9805f"];
const OTHER_COLOUR = "#7f8fa6";
const SCRATCH_COLOUR = "#c3c9d1";

// A kernel reads as "conv 3x3 + bias + relu, with a note".
const fusedParts = (kernel) => kernel.split(" + ").map((part) => part.split(/,| \(/)[0]);

// Ever shorter ends of a name such as "Conv `/blocks/2/conv/Conv`", whose last part says little.
function labelsOf(node) {
  const parts = (node.match(/`(.*)`/s)?.[1] ?? node).replace(/^node_/, "").split("/").filter(Boolean);
  if (parts.length > 1 && /^[A-Z][A-Za-z0-9]*$/.test(parts.at(-1))) parts.pop();
  return [3, 2, 1].map((count) => parts.slice(-count).join("/"));
}

function prepare(json) {
  const steps = json.steps.map((step, index) => {
    const parts = fusedParts(step.kernel);
    return { ...step, index, name: plainName(step.node), parts, kind: parts[0] };
  });
  const buffers = json.buffers.map((buffer) => {
    const step = steps[buffer.step];
    const name = plainName(buffer.node);
    const kind = buffer.role === "value" ? step.kind : buffer.role;
    const detail = buffer.role === "value" ? `${step.kernel} · ${step.result}` : buffer.role;
    const labels = buffer.role === "scratch" && step ? [] : labelsOf(buffer.node);
    return { ...buffer, step, name, kind, detail, labels, words: `${name} ${detail}`.toLowerCase() };
  });
  const isTensil = buffers.some((buffer) => buffer.is_local || buffer.role === "input");
  const memories = [memory(isTensil ? "DRAM0" : "Arena", buffers, steps, false)];
  if (isTensil) memories.unshift(memory("Local memory", buffers, steps, true));
  const colours = coloursOf(buffers);
  for (const item of [...buffers, ...steps]) item.colour = colours.get(item.kind) ?? OTHER_COLOUR;
  return { ...json, steps, buffers, memories, colours, groups: groupsOf(steps) };
}

function memory(name, all, steps, isLocal) {
  const buffers = all.filter((buffer) => buffer.is_local === isLocal);
  const changes = new Array(steps.length + 1).fill(0);
  for (const buffer of buffers) {
    changes[buffer.first_step] += buffer.bytes;
    changes[buffer.end_step] -= buffer.bytes;
  }
  let sum = 0;
  const live = steps.map((step) => (isLocal ? (sum += changes[step.index]) : step.live_bytes));
  const peak = live.reduce((best, bytes, step) => (bytes > live[best] ? step : best), 0);
  const end = buffers.reduce((most, it) => Math.max(most, it.offset + it.bytes), live[peak] ?? 0);
  return { name, buffers, live, peak, end };
}

// The kinds that cover most of the picture get colours of their own.
function coloursOf(buffers) {
  const areas = new Map();
  for (const { kind, bytes, first_step, end_step } of buffers) {
    areas.set(kind, (areas.get(kind) ?? 0) + bytes * (end_step - first_step));
  }
  const hasScratch = areas.delete("scratch");
  const kinds = [...areas.keys()].sort((a, b) => areas.get(b) - areas.get(a));
  const colours = new Map(kinds.slice(0, PALETTE.length).map((kind, at) => [kind, PALETTE[at]]));
  if (kinds.length > PALETTE.length) colours.set("other", OTHER_COLOUR);
  if (hasScratch) colours.set("scratch", SCRATCH_COLOUR);
  return colours;
}

function groupsOf(steps) {
  const groups = new Map();
  for (const { group, index } of steps.filter((step) => step.group !== null)) {
    groups.set(group, { first: groups.get(group)?.first ?? index, end: index + 1 });
  }
  return [...groups.values()];
}

const isLive = (buffer, step) => buffer.first_step <= step && step < buffer.end_step;
