"use strict";

const MOST_ROWS = 500;
const COLOURS = [
  "#8ecae6", "#ffb703", "#95d5b2", "#f4a3b4", "#c3b1e1", "#e9d8a6", "#5fc9c0",
  "#fb9a6b", "#b5c7f7", "#c7e36b", "#d9b08c", "#e6a8ec", "#bfc5cc", "#fff06a",
];
const byId = (id) => document.getElementById(id);
const sections = JSON.parse(byId("data").textContent);
const section = () => sections[byId("target").selectedIndex];
const colour = (rank) => COLOURS[rank % COLOURS.length];
const letter = (rank) => String.fromCharCode(65 + (rank % 26)) + (rank < 26 ? "" : Math.floor(rank / 26));
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const rounded = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });

// Children that are strings become text nodes, so nothing in the data is ever read as markup.
function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}
const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS(byId("roofline").namespaceURI, tag), attributes, children);

function offer(id, labels) {
  const chosen = byId(id).value;
  byId(id).replaceChildren(...labels.map((label) => html("option", {}, label)));
  byId(id).selectedIndex = Math.max(labels.indexOf(chosen), 0);
}

// A table that sorts by the column whose heading is clicked.
function drawTable(table, columns, rows, sortedBy = null, sign = 1) {
  const kind = (column) => ({ class: column.kind ?? "" });
  const heading = (column) => {
    const onclick = () => drawTable(table, columns, rows, column, column === sortedBy ? -sign : 1);
    const order = column !== sortedBy ? "none" : sign > 0 ? "ascending" : "descending";
    const alignment = column.kind === "number" ? kind(column) : {};
    return html("th", { ...alignment, "aria-sort": order }, html("button", { onclick }, column.title));
  };
  const compare = (a, b) =>
    typeof a === "number" ? a - b : String(a).localeCompare(b, "en", { numeric: true });
  const sorted = [...rows];
  if (sortedBy) sorted.sort((a, b) => sign * compare(sortedBy.of(a), sortedBy.of(b)));
  const shown = (value) =>
    typeof value !== "number" ? (value ?? "") : Number.isInteger(value) ? value.toLocaleString("en") : rounded(value);
  const line = (row) => html("tr", {}, ...columns.map((column) => html("td", kind(column), shown(column.of(row)))));
  table.replaceChildren(
    html("thead", {}, html("tr", {}, ...columns.map(heading))),
    html("tbody", {}, ...sorted.slice(0, MOST_ROWS).map(line)),
  );
}

const INSTANCE_COLUMNS = [
  { title: "Id", kind: "id", of: (row) => row.id },
  { title: "Op", of: (row) => row.op },
  { title: "Input", of: (row) => row.dtype },
  { title: "Tile", of: (row) => row.tile },
  { title: "Role", of: (row) => (row.disqualified ? "disqualified" : row.fallback ? "fallback" : null) },
  { title: "Registers", kind: "number", of: (row) => row.registers },
  { title: "Scalar registers", kind: "number", of: (row) => row.scalar_registers },
  { title: "Shared bytes", kind: "number", of: (row) => row.shared_bytes },
  { title: "Spilled bytes", kind: "number", of: (row) => row.spill_bytes },
  { title: "Waves a SIMD", kind: "number", of: (row) => row.waves_per_simd },
  { title: "Instructions an MFMA", kind: "number", of: (row) => row.instructions_per_mfma },
];

function drawInstances() {
  const { instances } = section();
  // A word matches from the start of a part of the id, so that f16 does not find bf16.
  const parts = (text) => `_${text.toLowerCase().replace(/[^a-z0-9]+/g, "_")}`;
  const words = byId("search").value.split(/[\s,]+/).filter(Boolean).map(parts);
  const found = instances.filter((row) => {
    const values = Object.values(row.params).filter((value) => typeof value === "string");
    const text = parts([row.id, ...values, row.fallback ? "fallback" : "", row.disqualified ? "disqualified" : ""].join(" "));
    return words.every((word) => text.includes(word));
  });
  const cut = found.length > MOST_ROWS ? `; the first ${MOST_ROWS} are shown` : "";
  byId("count").textContent = `${found.length} of ${instances.length}${cut}`;
  const columns = INSTANCE_COLUMNS.filter((column) => instances.some((row) => column.of(row) != null));
  drawTable(byId("instances"), columns, found);
}

function lookUp(id) {
  byId("search").value = id;
  drawInstances();
  byId("search").scrollIntoView();
}

// What tells these ids apart: each without the parts that all of them begin with.
function shortened(ids) {
  const split = ids.map((id) => id.split("_"));
  let shared = 0;
  while (ids.length > 1 && split.every((parts) => parts.length > shared + 1 && parts[shared] === split[0][shared])) {
    shared += 1;
  }
  return split.map((parts) => parts.slice(shared).join(" "));
}

// At the layer where most was tuned. If nothing was, the reader's layer stays.
function openMap() {
  const map = section().maps[byId("signature").selectedIndex];
  if (map) offer("layer", map.layers);
  if (map?.tuned.some(Boolean)) byId("layer").selectedIndex = map.opening;
  drawMap();
}

function drawMap() {
  const { maps, instances } = section();
  const map = maps[byId("signature").selectedIndex];
  byId("map").closest("section").hidden = !map;
  if (!map) return;
  byId("layer-label").hidden = !map.layers[0];
  const area = map.rows.length * map.columns.length;
  const cells = map.cells.slice(byId("layer").selectedIndex * area).slice(0, area);
  // Over all layers, so that an instance keeps its letter from one to the next.
  const winners = [...new Set(map.cells.filter(Boolean).map(([place]) => place))];
  const paint = (place) => `background: ${colour(winners.indexOf(place))}`;

  const cell = (row, column, won) => {
    const at = `${map.axes[0]} = ${row}, ${map.axes[1]} = ${column}`;
    const tell = (text) => () => (byId("cell").textContent = `${at}: ${text}`);
    if (!won) return html("td", { onpointerenter: tell("no instance") }, "\u2013");
    const [place, kBatch, source, estimate] = won;
    const text = `${instances[place].id}\nk_batch ${kBatch}, source: ${source}; the cost model estimates ${estimate} \u00b5s`;
    return html(
      "td",
      { class: `won ${source}`, style: paint(place), onpointerenter: tell(text) },
      letter(winners.indexOf(place)),
      kBatch > 1 ? html("small", {}, kBatch) : "",
    );
  };
  const corner = html("th", {}, `${map.axes[0]} \u2193 ${map.axes[1]} \u2192`);
  byId("map").replaceChildren(
    html("tr", {}, corner, ...map.columns.map((column) => html("th", {}, column))),
    ...map.rows.map((row, r) =>
      html("tr", {}, html("th", {}, row), ...map.columns.map((column, c) => cell(row, column, cells[r * map.columns.length + c]))),
    ),
  );

  const names = shortened(winners.map((place) => instances[place].id));
  const entry = (place, rank) => {
    const { id, fallback } = instances[place];
    const swatch = html("span", { class: "swatch", style: paint(place) }, letter(rank));
    const name = html("span", { class: "id" }, names[rank], fallback ? " (fallback)" : "");
    const isHere = cells.some((won) => won && won[0] === place);
    return isHere ? html("li", {}, html("button", { title: id, onclick: () => lookUp(id) }, swatch, name)) : "";
  };
  byId("legend").replaceChildren(...winners.map(entry));
  byId("cell").textContent = "Point at a cell for its choice.";
}

// Whole decades around the values, laid between two coordinates.
function logScale(values, from, to) {
  const low = Math.floor(Math.log10(values.reduce((a, b) => Math.min(a, b))));
  const high = Math.max(Math.ceil(Math.log10(values.reduce((a, b) => Math.max(a, b)))), low + 1);
  const scale = (value) => from + ((Math.log10(value) - low) / (high - low)) * (to - from);
  scale.ticks = Array.from({ length: high - low + 1 }, (_, step) => 10 ** (low + step));
  return scale;
}

const teraRate = (point) => point.operations / point.microseconds / 1e6;
const intensity = (point) => point.operations / point.bytes;

function rooflineShapes(points, roofs, instances) {
  const [left, right, top, bottom] = [70, 940, 16, 370];
  const bandwidth = roofs && roofs.bandwidth / 1e6;
  const peaks = Object.entries(roofs?.peaks ?? {}).map(([name, peak]) => [name, peak / 1e6]);
  const x = logScale([...points.map(intensity), ...peaks.map(([, peak]) => (2 * peak) / bandwidth)], left, right);
  const y = logScale([...points.map(teraRate), ...peaks.map(([, peak]) => 1.3 * peak)], bottom, top);
  const label = (at, anchor, text) => svg("text", { ...at, "text-anchor": anchor }, text);
  const shapes = [
    ...x.ticks.flatMap((tick) => [
      svg("line", { class: "grid", x1: x(tick), x2: x(tick), y1: top, y2: bottom }),
      label({ x: x(tick), y: bottom + 18 }, "middle", rounded(tick)),
    ]),
    ...y.ticks.flatMap((tick) => [
      svg("line", { class: "grid", x1: left, x2: right, y1: y(tick), y2: y(tick) }),
      label({ x: left - 8, y: y(tick) + 4 }, "end", rounded(tick)),
    ]),
    label({ x: (left + right) / 2, y: bottom + 40 }, "middle", "Operations a byte"),
    label({ transform: `translate(12 ${(top + bottom) / 2}) rotate(-90)` }, "middle", "Tera-operations a second"),
  ];
  for (const [name, peak] of peaks) {
    const start = Math.max(x.ticks[0], y.ticks[0] / bandwidth);
    const ridge = Math.max(peak / bandwidth, start);
    const corners = [[x(start), y(Math.min(start * bandwidth, peak))], [x(ridge), y(peak)], [right, y(peak)]];
    shapes.push(svg("polyline", { class: "roof", points: corners.join(" ") }));
    shapes.push(label({ x: right - 4, y: y(peak) - 5 }, "end", `${name} peak, ${rounded(peak)}`));
  }
  const kindOf = (point) => `${instances[point.instance].op} ${instances[point.instance].dtype}`;
  const kinds = [...new Set(points.map(kindOf))].sort();
  for (const point of points) {
    const text =
      `${point.problem}: ${rounded(point.microseconds)} \u00b5s, ${rounded(teraRate(point))} tera-operations a second\n` +
      `${instances[point.instance].id}, k_batch ${point.k_batch}`;
    const place = { cx: x(intensity(point)), cy: y(teraRate(point)), r: 4.5 };
    const onpointerenter = () => (byId("point").textContent = text);
    shapes.push(svg("circle", { ...place, fill: colour(kinds.indexOf(kindOf(point))), onpointerenter }));
  }
  kinds.forEach((kind, rank) => {
    const level = top + 20 + 18 * rank;
    shapes.push(svg("rect", { x: left + 10, y: level - 10, width: 12, height: 12, rx: 2, fill: colour(rank) }));
    shapes.push(label({ x: left + 28, y: level }, "start", kind));
  });
  return shapes;
}

function drawRoofline() {
  const { points, roofs, instances, target } = section();
  const plotted = points.filter((point) => point.operations > 0 && point.bytes > 0);
  byId("roofline").parentNode.hidden = byId("point").hidden = !plotted.length;
  byId("timings-box").hidden = !points.length;
  byId("roofline").replaceChildren(...(plotted.length ? rooflineShapes(plotted, roofs, instances) : []));
  byId("point").textContent = "Point at a dot for its problem.";
  const devices = [...new Set(points.map((point) => point.device))].join("; ");
  const against = roofs
    ? `The roof is the data sheet's, with ${roofs.bandwidth / 1e6} TB/s. Bytes count each tensor once and whole, ` +
      "so a problem that stays in the cache, or reads only part of a tensor, can lie above it."
    : "These are an emulator's times, and say nothing about a GPU.";
  byId("roofline-note").textContent = points.length
    ? `The fastest timing of each of ${counted(points.length, "problem")}, on ${devices}. ${against}`
    : `Nothing has been measured with these ${target} instances. kerndex tune does that.`;
  const columns = [
    { title: "Problem", kind: "id", of: (point) => point.problem },
    { title: "Instance", kind: "id", of: (point) => instances[point.instance].id },
    { title: "k_batch", kind: "number", of: (point) => point.k_batch },
    { title: "\u00b5s", kind: "number", of: (point) => point.microseconds },
    { title: "Tera-operations/s", kind: "number", of: (point) => (point.operations ? teraRate(point) : null) },
    { title: "GB/s", kind: "number", of: (point) => point.bytes / point.microseconds / 1e3 },
  ];
  drawTable(byId("timings"), columns, points);
}

function drawTarget() {
  const { instances, maps, points, compute_units: units } = section();
  const ops = new Set(instances.map((row) => row.op));
  const fallbacks = instances.filter((row) => row.fallback).length;
  byId("summary").textContent =
    `${counted(instances.length, "instance")} of ${counted(ops.size, "op")}, with ${counted(fallbacks, "fallback")}; ` +
    `${counted(points.length, "problem")} measured. Choices are for ${counted(units, "compute unit")}.`;
  offer("signature", maps.map((map) => map.title));
  openMap();
  drawRoofline();
  drawInstances();
}

offer("target", sections.map(({ target }) => target));
byId("target").onchange = drawTarget;
byId("signature").onchange = openMap;
byId("layer").onchange = drawMap;
byId("search").oninput = drawInstances;
drawTarget();
