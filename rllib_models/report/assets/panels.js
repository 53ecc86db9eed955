// The panels that show the observation and its maps.

const MARKS = {
  self: ["●", "#3d9be0"],
  coworker: ["◆", "#12b886"],
  roamer: ["■", "#cc79a7"],
  object: ["★", "#e0a000"],
};
const CHANNEL_COLOURS = ["#56b4e9", "#e69f00", "#009e73", "#cc79a7", "#f0e442", "#d55e00", "#0072b2"];
const UNSEEN = "#4a5573";
const markOf = (kind, channel) => MARKS[kind] ?? ["■", CHANNEL_COLOURS[channel % CHANNEL_COLOURS.length]];
const isIgnored = (effects) => effects.some(Boolean) && !largest(effects.flat());

function panelsOf(now, pickRival) {
  const { agent, maps, episode } = now;
  if (!agent.alive[now.row]) return [panel("gone", agent.name, null, "Does not act at this step.")];
  return [
    agent.view?.cells ? observationPanel(now) : null,
    ...(agent.view ? Object.keys(maps).map((kind) => heatmapPanel(now, kind)) : [tokenPanel(now)]),
    actionPanel(now, pickRival),
    episode.listening || agent.gate ? messagePanel(now) : null,
  ].filter(Boolean);
}

function observationPanel({ agent, row }) {
  const { rows, columns, patch, kinds } = agent.view;
  const square = (x, y, side, rest) => svg("rect", { x, y, width: side, height: side, ...rest });
  const shapes = [svg("rect", { width: columns, height: rows, fill: UNSEEN })];
  const things = [];
  cellKinds(agent.view, row).forEach((kind, cell) => {
    const [x, y] = [cell % columns, Math.floor(cell / columns)];
    if (kind === "wall") return;
    shapes.push(square(x, y, 1, { fill: "#eef1f7", stroke: "#c9cfdb", "stroke-width": 0.03 }));
    if (kind === null) return;
    const [sign, fill] = markOf(kind, kinds.indexOf(kind));
    const where = { x: x + 0.5, y: y + 0.47, "data-kind": kind, "data-cell": cell };
    things.push(svg("text", { ...where, fill, "font-size": columns > 12 ? 1.4 : 0.95 }, sign));
  });
  for (let y = 0; patch > 1 && y < rows; y += patch) {
    for (let x = 0; x < columns; x += patch) {
      shapes.push(square(x, y, patch, { fill: "none", stroke: "#8b97b8", "stroke-width": 0.08 }));
    }
  }
  const keys = [...new Set(kinds)].map((kind) => {
    const [sign, fill] = kind === "wall" ? ["■", UNSEEN] : markOf(kind, kinds.indexOf(kind));
    const mark = svg("svg", { viewBox: "-1 -1 2 2" }, svg("text", { fill, "font-size": 2.1 }, sign));
    return keyEntry(mark, kind === "wall" ? "wall, or out of sight" : kind);
  });
  const picture = svg("svg", { class: "map", viewBox: `0 0 ${columns} ${rows}` }, shapes, things);
  return panel("observation", "Observation", [picture, html("ul", { class: "key" }, keys)]);
}

function heatmapPanel(now, kind) {
  const [rows, columns] = now.agent.shape;
  const { values, saliency, scale } = now.maps[kind];
  const cells = values.map((value, token) => {
    const [x, y, text] = [token % columns, Math.floor(token / columns), scale.text(value)];
    const look = value === null ? { class: "untested" } : { fill: scale.fill(value) };
    const size = Math.min(0.065 * columns, 1.6 / text.length, 0.44);
    const labelled = size >= 0.05 * columns && scale.place(value) >= 0.13;
    return svg(
      "g",
      { "data-token": token, "data-weight": value },
      svg("title", {}, `row ${y}, column ${x}: ${value === null ? "nothing to remove" : +value.toPrecision(3)}`),
      svg("rect", { x, y, width: 1, height: 1, ...look, "shape-rendering": "crispEdges" }),
      labelled ? svg("text", { x: x + 0.5, y: y + 0.5, fill: scale.ink(value), "font-size": size }, text) : null,
    );
  });
  const content = [svg("svg", { class: "map", viewBox: `0 0 ${columns} ${rows}` }, cells), legend(scale)];
  if (kind === "contrast") {
    const { question, reading } = contrastWords(now);
    return panel(kind, "Contrast", content, html("strong", {}, question), reading);
  }
  if (kind === "occlusion") {
    return panel(kind, "Occlusion", content, "How far removing a token moves the choice. Grey: nothing to remove.");
  }
  const what = { standard: "Where it looks", class: "By what a token holds", positional: "By where a token lies" };
  return panel(kind, `${TITLES[kind]} attention`, content, `${what[kind]}. The saliency token keeps ${short(saliency)}.`);
}

/** The maps of a vector: a row for each token, and a column for each map. */
function tokenPanel(now) {
  const { agent, maps, row } = now;
  const [inSight, entries] = [agent.in_sight[row], agent.entries?.[row]];
  const cell = (kind, value) => {
    const { text, fill, top, signed } = maps[kind].scale;
    const drawn = value === null ? null : bar(value, signed ? -top : 0, top, fill(value));
    return html("td", { "data-map": kind, "data-weight": value }, text(value), drawn);
  };
  const tokens = inSight.map((seen, token) =>
    html(
      "tr",
      { class: seen ? null : "unseen" },
      html(
        "th",
        { scope: "row" },
        agent.labels[token] ?? `token ${token}`,
        seen ? null : html("small", {}, "out of sight"),
        entries ? html("small", {}, `is ${fixed(entries[token], decimalsFor(largest(entries) / 10))}`) : null,
      ),
      Object.keys(maps).map((kind) => cell(kind, maps[kind].values[token])),
    ),
  );
  const saliency = Object.keys(maps).map((kind) => cell(kind, maps[kind].saliency ?? null));
  const table = html(
    "table",
    { class: `${tokens.length > 12 ? "long" : ""} ${maps.positional ? "wide" : ""}` },
    html("thead", {}, html("tr", {}, html("td", {}), Object.keys(maps).map((kind) => html("th", {}, TITLES[kind])))),
    html("tbody", {}, tokens, maps.standard ? html("tr", {}, html("th", {}, "saliency token"), saliency) : null),
  );
  const { question, reading } = contrastWords(now);
  const notes = [
    reading,
    maps.occlusion.values.includes(null) && "– is not tested: removing that token would change nothing in the observation.",
    isIgnored(agent.effects[row]) && "No removal changes this choice.",
    agent.unnamed && "The game does not name its entries. It can, with Layout(entries=…).",
  ];
  const title = maps.standard ? "Attention, and what the choice depends on" : "What the choice depends on";
  return panel("tokens", title, table, html("strong", {}, question), notes.filter(Boolean).join(" "));
}
