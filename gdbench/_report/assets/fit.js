// Lays a chart out again for less room than it asks for. Scaling it down would shrink its text too.

const SMALLEST_TEXT = 9.2;
// With less room than this, a legend at the side leaves too little for the plot.
const NARROW = 480;
// Estimates, in pixels.
const AXIS_WIDTH = 70;
const LEGEND_WIDTH = 140;
const SYMBOL_WIDTH = 28;
const CHARACTER_WIDTH = 5.8;

const sizing = (spec) => spec.autosize?.type ?? spec.autosize;
const panelsOf = (spec) => spec.concat ?? spec.hconcat;
const isComposed = (spec) => Boolean(panelsOf(spec) ?? spec.vconcat ?? spec.facet ?? spec.repeat);
const plotWidth = (spec, config) => (Number.isFinite(spec.width) ? spec.width : config.view.continuousWidth);

// The width that a chart takes when nothing limits it, with its axes and legend.
function wantedWidth(spec, config) {
  if (isComposed(spec)) return Infinity;
  const margins = sizing(spec)?.startsWith("fit") ? 0 : AXIS_WIDTH + LEGEND_WIDTH;
  return plotWidth(spec, config) + margins;
}

function* encodings(spec) {
  if (spec.encoding) yield spec.encoding;
  const children = spec.layer ?? panelsOf(spec) ?? spec.vconcat ?? (spec.spec ? [spec.spec] : []);
  for (const child of children) yield* encodings(child);
}

function wrapped(text, width) {
  const lines = [];
  for (const word of text.split(" ")) {
    const joined = `${lines.at(-1)} ${word}`;
    if (lines.length && joined.length * CHARACTER_WIDTH <= width) lines[lines.length - 1] = joined;
    else lines.push(word);
  }
  return lines;
}

function moveLegendsBelow(spec, room) {
  const channels = [...encodings(spec)]
    .flatMap((each) => [each.color, each.fill, each.stroke, each.shape, each.strokeDash])
    .filter((channel) => channel?.field && channel.legend !== null);
  const labels = channels.flatMap((channel) => channel.scale?.domain ?? []);
  const longest = Math.max(8, ...labels.map((label) => String(label).length));
  const width = room - AXIS_WIDTH;
  const columns = Math.max(1, Math.floor(width / (longest * CHARACTER_WIDTH + SYMBOL_WIDTH)));
  const below = { orient: "bottom", direction: "horizontal", columns, labelLimit: width - SYMBOL_WIDTH };
  for (const channel of channels) channel.legend = { ...channel.legend, ...below };
  spec.config = { ...spec.config, legend: { ...spec.config?.legend, layout: { bottom: { direction: "vertical" } } } };
}

function narrowAxes(spec, room) {
  for (const { x, y } of encodings(spec)) {
    const listsNames = y?.type === "nominal" && y.axis !== null;
    if (listsNames) y.axis = { ...y.axis, labelLimit: 0.4 * room };
    if (!x?.axis) continue;
    Object.assign(x.axis, { labelOverlap: "greedy", labelSeparation: 4 });
    if (typeof x.axis.title === "string") x.axis.title = wrapped(x.axis.title, (listsNames ? 0.5 : 0.75) * room);
  }
}

function wrapPanels(spec, room, config) {
  const panels = panelsOf(spec);
  if (!panels) return;
  const hasAxis = [...encodings(panels[0])].some(({ y }) => y && y.axis !== null);
  const width = plotWidth(panels[0], config) + (spec.spacing ?? 20) + (hasAxis ? AXIS_WIDTH : 0);
  const fitting = Math.max(1, Math.floor(room / width));
  delete spec.hconcat;
  Object.assign(spec, { concat: panels, columns: Math.min(spec.columns ?? panels.length, fitting) });
}

// Changes `spec` so that it is about `room` pixels wide at most.
function fit(spec, room, config) {
  if (room >= wantedWidth(spec, config)) return;
  const isNarrow = room < NARROW;
  if (isNarrow) {
    moveLegendsBelow(spec, room);
    narrowAxes(spec, room);
  }
  if (isComposed(spec)) {
    wrapPanels(spec, room, config);
  } else if (sizing(spec) === "pad" && Number.isFinite(spec.height)) {
    // Such a chart has one scale for both axes, so its plot keeps its shape.
    const width = plotWidth(spec, config);
    const scale = Math.min(1, (room - AXIS_WIDTH - (isNarrow ? 0 : LEGEND_WIDTH)) / width);
    Object.assign(spec, { width: scale * width, height: scale * spec.height });
  } else {
    Object.assign(spec, { width: room, autosize: { type: "fit-x", contains: "padding" } });
  }
}

// A chart that is still too wide shrinks only until its text is barely legible, and then scrolls.
function keepLegible(svg) {
  const sizes = [...svg.querySelectorAll("text[font-size]")].map((text) => parseFloat(text.getAttribute("font-size")));
  const scale = Math.min(1, SMALLEST_TEXT / Math.min(...sizes));
  svg.style.minWidth = `${scale * svg.getAttribute("width")}px`;
}
