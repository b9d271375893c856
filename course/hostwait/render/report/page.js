"use strict";
// The audit page's timeline. page.py writes its data; times are nanoseconds from the start.

const byId = (id) => document.getElementById(id);
const LANE = 44, BAR = 22, AXIS = 22, STRIP = 56, SHORTEST = 2000;
let data, part, from, to, step = null, marked = null, onHost = false;

function duration(ns) {
  const [size, unit] = ns >= 999.5e6 ? [1e9, "s"] : ns >= 999.5e3 ? [1e6, "ms"] : [1e3, "µs"];
  const value = ns / size;
  return `${value >= 100 ? number(Math.round(value)) : Number(value.toPrecision(3))} ${unit}`;
}
const number = (value) => value.toLocaleString("en-US");

function sums(differences) {
  let total = 0;
  return differences.map((difference) => (total += difference));
}

// The first index whose value is above `value`, in a sorted list.
function after(values, value) {
  let low = 0, high = values.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (values[middle] > value) high = middle; else low = middle + 1;
  }
  return low;
}

function shape(parent, tag, attributes, text) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  if (text !== undefined) node.textContent = text;
  parent.append(node);
  return node;
}

// Each picture is drawn at its real width, so that its text is never scaled.
function clear(svg, height) {
  svg.replaceChildren();
  svg.setAttribute("height", height);
  return svg.getBoundingClientRect().width;
}

function nameOf(lane, index) {
  const name = lane.names[index];
  return name < 0 ? "several" : lane.kind === "wait" ? data.rows[name] : part.names[name];
}

// Where the steps begin and end in a lane. The host may be many steps ahead of the device.
const edgesOf = (lane) => (lane.kind === "kernel" ? part.deviceEdges : part.hostEdges);

function stepsInView(lane) {
  const edges = edgesOf(lane), margin = (to - from) * 0.05;
  const first = Math.max(after(edges, from + margin), 1);
  const last = Math.min(after(edges, to - margin), edges.length - 1);
  if (first > last) return "";
  return first === last ? ` (step ${number(first)})` : ` (steps ${number(first)} to ${number(last)})`;
}

// Draws the edges of the steps, and fades all but the one that is chosen.
function drawStepsIn(svg, lane, x, y, width) {
  const edges = edgesOf(lane), first = after(edges, from), last = after(edges, to);
  if (step !== null && !marked) {
    for (const [left, right] of [[0, x(edges[step])], [x(edges[step + 1]), width]]) {
      shape(svg, "rect", { x: left, y, width: right - left, height: BAR, class: "other" });
    }
  }
  for (let i = first; i < last && last - first < width / 25; i++) {
    shape(svg, "line", { x1: x(edges[i]), x2: x(edges[i]), y1: y - 2, y2: y + BAR + 2, class: "edge" });
  }
}

// Outlines the two sides of each race, and joins them with a line.
function drawRaces(svg, x) {
  for (const sides of Object.values(part.findings)) {
    const centres = sides.filter(([, start, end]) => end >= from && start <= to).map(([lane, start, end]) => {
      const y = lane * LANE + LANE - BAR - 3, width = x(end) - x(start) + 6;
      shape(svg, "rect", { x: x(start) - 3, y, width, height: BAR, class: "race" });
      return `${x(start) - 3 + width / 2},${y + BAR / 2}`;
    });
    shape(svg, "polyline", { points: centres.join(" "), class: "race", "stroke-dasharray": "3 2" });
  }
}

function drawLane(svg, lane, top, width) {
  const x = (time) => Math.min(Math.max(((time - from) / (to - from)) * width, 0), width);
  shape(svg, "text", { x: 0, y: top + 14, class: "title" }, lane.title + stepsInView(lane));
  const y = top + LANE - BAR - 3;
  shape(svg, "rect", { x: 0, y, width, height: BAR, class: "track" });
  // A span too thin to see darkens its pixel column, in proportion to how much it fills.
  const filled = new Float64Array(Math.ceil(width) + 1);
  for (let i = Math.max(after(lane.starts, from) - 1, 0); i < lane.starts.length; i++) {
    if (lane.starts[i] > to) break;
    const left = x(lane.starts[i]), size = x(lane.starts[i] + lane.lengths[i]) - left;
    if (lane.starts[i] + lane.lengths[i] < from) continue;
    if (size < 2) {
      filled[Math.floor(left)] += size + 1e-9;
      continue;
    }
    shape(svg, "rect", { x: left, y, width: size - 0.5, height: BAR, class: lane.kind });
    const name = nameOf(lane, i), room = Math.floor((size - 8) / 7.3);
    if (room >= Math.min(name.length, 5)) {
      const text = name.length > room ? name.slice(0, room - 1) + "…" : name;
      shape(svg, "text", { x: left + 4, y: y + 15, class: "name" }, text);
    }
  }
  filled.forEach((share, column) => {
    const opacity = Math.min(0.3 + 0.7 * share, 1);
    if (share) shape(svg, "rect", { x: column, y, width: 1, height: BAR, class: lane.kind, opacity });
  });
  drawStepsIn(svg, lane, x, y, width);
  if (marked && lane.kind === "wait" && marked.end >= from && marked.start <= to) {
    const left = x(marked.start), size = Math.max(x(marked.end) - left, 2);
    shape(svg, "rect", { x: left, y: y - 1, width: size, height: BAR + 2, class: "marked" });
  }
}

function drawTimeline() {
  const svg = byId("timeline"), bottom = part.lanes.length * LANE;
  const width = clear(svg, bottom + AXIS), x = (time) => ((time - from) / (to - from)) * width;
  part.lanes.forEach((lane, index) => drawLane(svg, lane, index * LANE, width));
  const rough = (to - from) / Math.max(width / 110, 2), power = 10 ** Math.floor(Math.log10(rough));
  const tick = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  for (let offset = 0; x(from + offset) < width - 55; offset += tick) {
    const left = x(from + offset);
    shape(svg, "line", { x1: left, x2: left, y1: bottom, y2: bottom + 16, class: "tick" });
    shape(svg, "text", { x: left + 4, y: bottom + 15 }, offset ? `+${duration(offset)}` : duration(from));
  }
  drawRaces(svg, x);
  byId("view").textContent =
    `Showing ${duration(to - from)} of ${duration(part.total)}, in ${data.basis} time.`;
}

// One bar for each step. Where several share a column, it is as tall as the slowest of them.
function stepsAt(share, width) {
  const count = part.stepTimes.length, columns = Math.min(count, Math.floor(width / 3));
  const column = Math.min(Math.max(Math.floor(share * columns), 0), columns - 1);
  const [first, last] = [column, column + 1].map((c) => Math.floor((c * count) / columns));
  let slowest = Math.min(Math.max(first, part.firstWhole), last - 1);
  for (let i = slowest; i < last; i++) if (part.stepTimes[i] > part.stepTimes[slowest]) slowest = i;
  return { first, last, slowest, columns };
}

function drawSteps() {
  const svg = byId("strip"), width = clear(svg, STRIP), tallest = part.stepTimes[part.slowest] || 1;
  const { columns } = stepsAt(0, width), size = width / columns;
  for (let column = 0; column < columns; column++) {
    const { first, last, slowest } = stepsAt((column + 0.5) / columns, width);
    const height = Math.max(Math.min(part.stepTimes[slowest] / tallest, 1) * STRIP, 2);
    const kind = step !== null && first <= step && step < last ? "chosen" : "step";
    shape(svg, "rect", { x: column * size, y: STRIP - height, width: size - 1, height, class: kind });
  }
}

function show(start, end) {
  const length = Math.min(Math.max(end - start, SHORTEST), Math.max(part.total, SHORTEST));
  from = Math.max(Math.min(start, part.total - length), 0);
  to = from + length;
  drawTimeline();
  if (part.slowest !== null) drawSteps();
}

function zoom(factor, share = 0.5) {
  const centre = from + (to - from) * share, length = Math.max((to - from) * factor, SHORTEST);
  show(centre - length * share, centre + length * (1 - share));
}
const pan = (share) => show(from + (to - from) * share, to + (to - from) * share);

function say(text, row = null) {
  byId("status").textContent = text;
  byId("back").hidden = row === null;
  byId("back").dataset.row = row;
  byId("side").hidden = true;
}

function chooseStep(index) {
  step = index;
  byId("step").value = index === null ? "" : index + 1;
}

function showStep(index, hostSide = false) {
  if (part.slowest === null || Number.isNaN(index)) return;
  chooseStep(Math.min(Math.max(Math.round(index), 0), part.stepTimes.length - 1));
  const host = part.hostEdges.slice(step, step + 2), device = part.deviceEdges.slice(step, step + 2);
  // If the device runs this step long after the host does, show only one of the two parts.
  const isApart = host[1] < device[0] || device[0] - host[0] > 2 * (device[1] - device[0]);
  onHost = hostSide;
  const [start, end] = !isApart ? [host[0], device[1]] : onHost ? host : device;
  const margin = (end - start) * 0.03;
  const aside = step < part.firstWhole ? ", with the start-up" : step === part.slowest ? ", the slowest" : "";
  marked = null;
  show(start - margin, end + margin);
  const lead = isApart ? ` The host began it ${duration(device[0] - host[0])} before the device did.` : "";
  say(`Step ${number(step + 1)}${aside}: ${duration(part.stepTimes[step])}.${lead}`);
  byId("side").hidden = !isApart;
  byId("side").textContent = onHost ? "Show it on the device" : "Show it on the host";
}

function showAll() {
  chooseStep(null);
  marked = null;
  show(0, part.total);
  say("");
}

function mark(start, end, row, title) {
  const index = after(part.stepStarts, start) - 1;
  const inStep = index >= 0 && start < part.stepEnds[index];
  marked = { start, end };
  chooseStep(inStep ? index : null);
  const where = inStep ? ` in step ${number(index + 1)}` : "";
  say(`${title} ${duration(end - start)}${where}: ${data.rows[row]}`, `row-${row}`);
}

function showLongest(row) {
  const index = data.parts.findIndex((other) => row in other.longest);
  if (data.parts[index] !== part) showPart(index);
  const [start, end] = part.longest[row], margin = Math.max(end - start, 50e3);
  mark(start, end, row, "Longest wait,");
  show(start - margin, end + margin);
  goToTimeline();
}

function showFinding(finding) {
  showPart(data.parts.findIndex((other) => finding in other.findings));
  const times = part.findings[finding].flatMap((side) => side.slice(1));
  const start = Math.min(...times), end = Math.max(...times), margin = Math.max(end - start, 50e3) / 2;
  show(start - margin, end + margin);
  say(`${data.findings[finding]}. Both sides are ringed.`, `finding-${finding}`);
  goToTimeline();
}

function goToTimeline() {
  byId("timeline").focus({ preventScroll: true });
  byId("explorer").scrollIntoView();
}

function markWait(index) {
  const lane = part.lanes[0], start = lane.starts[index];
  if (start === undefined) return;
  if (lane.names[index] < 0) say("Several waits, drawn as one to keep the page small.");
  else mark(start, start + lane.lengths[index], lane.names[index], "A wait of");
  if (start < from || start > to) show(start - (to - from) / 2, start + (to - from) / 2);
  else show(from, to);
}

function nextWait(direction) {
  const starts = part.lanes[0].starts, now = marked ? marked.start : from - 1;
  markWait(direction > 0 ? after(starts, now) : after(starts, now - 1) - 1);
}

function pick(share, y) {
  const lane = part.lanes[Math.floor(y / LANE)], time = from + (to - from) * share;
  if (!lane) return;
  const distance = (i) => Math.max(lane.starts[i] - time, time - lane.starts[i] - lane.lengths[i]);
  const next = after(lane.starts, time);
  const [index] = [next - 1, next].filter((i) => distance(i) < (to - from) / 50)
    .sort((a, b) => distance(a) - distance(b));
  if (index === undefined) return;
  if (lane.kind === "wait") markWait(index);
  else say(`${nameOf(lane, index)}: ${duration(lane.lengths[index])}`);
}

function goBack() {
  if (byId("back").hidden) return;
  const row = byId(byId("back").dataset.row);
  row.querySelector("button").focus({ preventScroll: true });
  row.scrollIntoView({ block: "center" });
}

function showPart(index) {
  part = data.parts[index];
  if (byId("process")) byId("process").value = index;
  byId("steps").hidden = part.slowest === null;
  if (part.slowest !== null) {
    byId("step").max = part.stepTimes.length;
    byId("step-facts").textContent = part.stepTimes.length === 1 ?
      `The one step took ${duration(part.stepTimes[0])}.` :
      `The slowest of ${number(part.stepTimes.length)} steps is step ${number(part.slowest + 1)}, ` +
      `at ${duration(part.stepTimes[part.slowest])}. The median is ${duration(part.median)}.`;
  }
  showAll();
}

const ACTIONS = {
  in: () => zoom(0.5), out: () => zoom(2), all: showAll, back: goBack,
  side: () => showStep(step, !onHost),
  left: () => pan(-0.25), right: () => pan(0.25),
  previous: () => showStep((step ?? 1) - 1), next: () => showStep((step ?? -1) + 1),
  slowest: () => showStep(part.slowest), later: () => nextWait(1), earlier: () => nextWait(-1),
};
const KEYS = {
  "+": "in", "=": "in", "-": "out", 0: "all", ArrowLeft: "left", ArrowRight: "right",
  "[": "previous", "]": "next", s: "slowest", n: "later", p: "earlier", Enter: "back",
};

function listen() {
  const svg = byId("timeline"), strip = byId("strip");
  const share = (event, node) => {
    const box = node.getBoundingClientRect();
    return (event.clientX - box.left) / box.width;
  };
  for (const button of document.querySelectorAll("[data-action]")) {
    button.onclick = ACTIONS[button.dataset.action];
  }
  for (const button of document.querySelectorAll("article button")) {
    const { row, finding } = button.closest("article").dataset;
    button.hidden = !row && !data.parts.some((each) => finding in each.findings);
    button.onclick = () => (row ? showLongest(Number(row)) : showFinding(Number(finding)));
  }
  byId("step").onchange = (event) => showStep(event.target.valueAsNumber - 1);
  if (byId("process")) byId("process").onchange = (event) => showPart(event.target.value);
  strip.onclick = (event) => showStep(stepsAt(share(event, strip), strip.clientWidth).slowest);
  svg.onkeydown = (event) => {
    if (!(event.key in KEYS) || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    ACTIONS[KEYS[event.key]]();
  };
  svg.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && document.activeElement !== svg) return; // Otherwise the page scrolls.
    event.preventDefault();
    zoom(Math.exp(Math.max(Math.min(event.deltaY, 100), -100) / 200), share(event, svg));
  }, { passive: false });
  let grip = null;
  svg.onpointerdown = (event) => {
    grip = { x: event.clientX, share: share(event, svg), moved: false };
    svg.setPointerCapture(event.pointerId);
  };
  svg.onpointermove = (event) => {
    if (!grip || !(grip.moved ||= Math.abs(event.clientX - grip.x) > 4)) return;
    pan(grip.share - share(event, svg));
    grip.share = share(event, svg);
  };
  svg.onpointerup = (event) => {
    if (grip && !grip.moved) pick(grip.share, event.clientY - svg.getBoundingClientRect().top);
    grip = null;
  };
  svg.onpointercancel = () => (grip = null);
  addEventListener("resize", () => show(from, to));
}

async function start() {
  const bytes = Uint8Array.from(atob(byId("explorer").dataset.trace), (c) => c.charCodeAt(0));
  const text = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  data = await new Response(text).json();
  for (const each of data.parts) {
    for (const lane of each.lanes) lane.starts = sums(lane.starts);
    each.stepTimes = each.stepEnds;
    each.stepStarts = sums(each.stepStarts);
    each.stepEnds = sums(each.stepEnds);
    each.hostEdges = [...each.stepStarts, each.lastMark];
    each.deviceEdges = [0, ...each.stepEnds];
  }
  byId("explorer").hidden = false;
  listen();
  showPart(data.lead);
}

start();
