// The panels beside the board: the observation, the heatmaps, the actions and the messages.

const MARKS = {
  self: ["●", "#3d9be0"],
  coworker: ["◆", "#12b886"],
  roamer: ["■", "#cc79a7"],
  object: ["★", "#f0b400"],
};
const CHANNEL_COLOURS = ["#56b4e9", "#e69f00", "#009e73", "#cc79a7", "#f0e442", "#d55e00", "#0072b2"];
const markOf = (kind, channel) => MARKS[kind] ?? ["■", CHANNEL_COLOURS[channel % CHANNEL_COLOURS.length]];

function drawPanels(data, now) {
  const { agent, maps } = now;
  const grid = agent.view !== null;
  const panels = [
    grid && agent.view.cells ? observationPanel(now) : null,
    ...(grid ? Object.keys(maps).map((kind) => heatmapPanel(now, kind)) : [tokenPanel(now)]),
    actionPanel(now),
    data.listening ? messagePanel(data, now) : agent.gate ? panel("gate", "Gate", null, gateOf(now)) : null,
  ];
  const gone = panel("gone", agent.name, null, "Not in the game at this step.");
  document.getElementById("panels").replaceChildren(...(agent.alive[now.step] ? panels.filter(Boolean) : [gone]));
  document.getElementById("legends").replaceChildren(
    ...(maps.standard ? [legend("Attention", maps.standard.scale)] : []),
    legend("Change in p(a*)", maps.occlusion.scale),
  );
}

function panel(id, title, content, ...caption) {
  return html("div", { id, class: "panel" }, html("h3", {}, title), content, html("p", {}, ...caption));
}

function legend(title, { colours, top }) {
  const ticks = [0, 0.25, 0.5, 0.75, 1].map((place) => html("span", {}, short(top * place ** 2)));
  const strip = html("i", { style: `background: linear-gradient(to right, ${colours})` });
  return html("div", { class: "legend" }, title, strip, html("div", {}, ticks));
}

function observationPanel({ agent, step }) {
  const { rows, columns, patch, kinds, cells } = agent.view;
  const square = (x, y, side, rest) => svg("rect", { x, y, width: side, height: side, ...rest });
  const shapes = [svg("rect", { width: columns, height: rows, fill: "#262f47" })];
  const things = [];
  cells[step].forEach((code, cell) => {
    const [x, y, kind] = [cell % columns, Math.floor(cell / columns), kinds[code - 1]];
    if (kind === "wall") return;
    shapes.push(square(x, y, 1, { fill: "#eef1f7", stroke: "#c9cfdb", "stroke-width": 0.03 }));
    if (!code) return;
    const [sign, fill] = markOf(kind, code - 1);
    const where = { x: x + 0.5, y: y + 0.47, "data-kind": kind, "data-cell": cell };
    things.push(svg("text", { ...where, fill, "font-size": columns > 12 ? 1.4 : 0.95 }, sign));
  });
  for (let y = 0; patch > 1 && y < rows; y += patch) {
    for (let x = 0; x < columns; x += patch) {
      shapes.push(square(x, y, patch, { fill: "none", stroke: "#66739a", "stroke-width": 0.08 }));
    }
  }
  const keys = [...new Set(kinds)].filter((kind) => kind !== "wall").map((kind) => {
    const [sign, colour] = markOf(kind, kinds.indexOf(kind));
    return [html("span", { class: "key" }, html("span", { style: `color: ${colour}` }, sign), ` ${kind}`), " "];
  });
  const picture = svg("svg", { viewBox: `0 0 ${columns} ${rows}` }, shapes, things);
  return panel("observation", "Observation", picture, ...keys);
}

function heatmapPanel({ agent, maps }, kind) {
  const [rows, columns] = agent.shape;
  const { weights, scale } = maps[kind];
  const cells = weights.slice(1).map((weight, token) => {
    const [x, y] = [token % columns, Math.floor(token / columns)];
    const label = { x: x + 0.5, y: y + 0.5, fill: scale.ink(weight), "font-size": Math.min(0.42, 0.056 * columns) };
    return svg(
      "g",
      { "data-token": token, "data-weight": weight },
      svg("title", {}, `row ${y}, column ${x}: ${weight.toFixed(3)}`),
      svg("rect", { x, y, width: 1, height: 1, fill: scale.fill(weight), "shape-rendering": "crispEdges" }),
      columns <= 9 && weight >= 0.015 ? svg("text", label, short(weight)) : null,
    );
  });
  const picture = svg("svg", { viewBox: `0 0 ${columns} ${rows}` }, cells);
  if (kind === "occlusion") return panel(kind, "Occlusion", picture, "What the choice depends on");
  return panel(kind, `${TITLES[kind]} attention`, picture, `${short(weights[0])} on the saliency token`);
}

/** The heatmaps of a vector: a row for each token, and a column for each map. */
function tokenPanel({ agent, maps, step }) {
  const cell = (kind, token) => {
    const { weights, scale } = maps[kind];
    const weight = weights[1 + token];
    if (token < 0 && kind === "occlusion") return html("td", {});
    const style = `background: ${scale.fill(weight)}; width: ${100 * scale.place(weight) ** 2}%`;
    return html("td", {}, short(weight), html("i", { style }));
  };
  const row = (label, token) =>
    html(
      "tr",
      agent.in_sight[step][token] === 0 ? { class: "unseen" } : {},
      html("th", { scope: "row" }, label),
      Object.keys(maps).map((kind) => cell(kind, token)),
    );
  const rows = agent.in_sight[step].map((_, token) => row(agent.labels[token] ?? `token ${token}`, token));
  const table = html(
    "table",
    { class: rows.length > 14 ? "long" : "", style: `--rows: ${rows.length + 2}` },
    html("thead", {}, html("tr", {}, html("th", {}), Object.keys(maps).map((kind) => html("th", {}, TITLES[kind])))),
    html("tbody", {}, rows, maps.standard ? row("saliency", -1) : null),
  );
  const caption = agent.in_sight[step].includes(0) ? "Faded rows are out of sight" : "";
  const made = panel("tokens", maps.standard ? "Attention and occlusion" : "What the choice depends on", table, caption);
  made.classList.add("wide");
  return made;
}

function actionPanel({ agent, step }) {
  const { kind, names, taken, best } = agent.actions;
  const values = agent.actions.values[step];
  // Action values differ by little beside their size, so their bars start at the smallest.
  const legal = values.filter((value) => value !== null);
  const low = Math.min(...legal, ...(kind === "Action values" ? [] : [0]));
  const span = Math.max(...legal) - low || 1;
  const bars = values.map((value, action) =>
    html(
      "div",
      { class: action === taken?.[step] ? "bar taken" : "bar", title: `${names[action]}: ${value ?? "not allowed"}` },
      html("span", {}, names[action]),
      html("i", { style: `--size: ${value === null ? 0 : 3 + (97 * (value - low)) / span}%` }),
      html("span", {}, value?.toFixed(2) ?? "illegal"),
    ),
  );
  const chosen = taken && !agent.alive[step] ? "Does not act" : taken && `Takes ${names[taken[step]]} (${values[taken[step]]?.toFixed(2)})`;
  const caption = taken && agent.alive[step] && taken[step] !== best[step] ? `${chosen}, by chance` : chosen;
  return panel("actions", kind, html("div", { class: values.length > 9 ? "bars many" : "bars" }, bars), caption);
}

const gateOf = ({ agent, step }) => `Gate σ = ${agent.gate[step].toFixed(2)}`;

function messagePanel(data, now) {
  const count = data.agents.length;
  const listening = data.listening[now.step];
  const everyone = data.agents.map((_, index) => index);
  const places = everyone.map((index) => {
    const angle = (2 * Math.PI * (index + 0.5)) / count + Math.PI;
    return [100 + 92 * Math.sin(angle) * (count > 2 ? 1 : 0.8), 85 + 70 * Math.cos(angle)];
  });
  const nodes = places.map(([x, y], index) => {
    const chosen = index === now.index;
    return svg(
      "g",
      {},
      svg("title", {}, data.agents[index].name),
      svg("circle", { cx: x, cy: y, r: 14, fill: chosen ? "#e8edf7" : "#2a344d" }),
      svg("text", { x, y, "font-size": 12, fill: chosen ? "#0c111d" : "#e8edf7" }, `${index}`),
    );
  });
  const arrows = messageArrows(listening, places, count > 8 ? [now.index] : everyone, now.index, 17);
  const heard = everyone
    .filter((sender) => sender !== now.index && listening[now.index][sender] > 0)
    .map((sender) => `${data.agents[sender].name}\u00a0${short(listening[now.index][sender])}`);
  const picture = svg("svg", { viewBox: "-8 0 216 170" }, arrows, nodes);
  const caption = [gateOf(now), html("br", {}), `Hears ${heard.join(", ") || "nobody"}`];
  return panel("messages", "Messages", picture, ...caption);
}

