// The game's own picture, with the chosen map and the messages drawn over it, and their key.

const KIND_NAMES = { coworker: "agent", roamer: "roamer: moves about, and is no agent" };

/** Whether the game gave a thing a place. One that is away has none. */
const isPlaced = (point) => Boolean(point?.every(Number.isFinite));

/** Decodes a board's tiles, so that its pictures can be put together without waiting. */
async function loadTiles(board) {
  board.images = (board.tiles ?? []).map((src) => html("img", { src }));
  await Promise.all(board.images.map((image) => image.decode()));
}

function pictureAt(board, row) {
  if (board.pictures) return board.pictures[row];
  const canvas = html("canvas", { width: board.width, height: board.height });
  const [pen, columns] = [canvas.getContext("2d"), board.width / board.cell];
  board.cells[row].forEach((tile, cell) => {
    pen.drawImage(board.images[tile], (cell % columns) * board.cell, Math.floor(cell / columns) * board.cell);
  });
  return canvas.toDataURL();
}

function drawBoard(now) {
  const { episode, agent, row, index } = now;
  const { board } = episode;
  const [places, map] = [board.agents?.[row], now.maps[now.map]];
  // Marks keep their size on the screen, however many pixels the game's picture has.
  const unit = board.width / 640;
  const layers = [];
  const key = board.tiles && board.corners ? tileKey(episode, index) : [];
  const add = (shapes, sign, meaning) => {
    layers.push(...shapes);
    if (shapes.length) key.push(keyEntry(svg("svg", { viewBox: "-8 -8 16 16" }, sign), meaning));
  };
  const ring = (stroke) => svg("circle", { r: 6, fill: "none", stroke, "stroke-width": 2 });
  const square = (look) => svg("rect", { x: -7, y: -7, width: 14, height: 14, ...look });
  if (places && agent.alive[row]) {
    const strong = map?.scale.fill(0.6 * map.scale.top);
    if (map && board.corners && agent.view && isPlaced(places[index])) {
      add([veil(board, now)], square({ fill: "#4b4f59" }), `dark: a wall, or out of ${agent.name}'s sight`);
      add(patchFrames(board, now, map), square({ fill: "none", stroke: strong, "stroke-width": 2 }), `frames: ${mapMeaning(now)}`);
    } else if (map && board.entities?.[row]?.[index] && agent.in_sight) {
      add(hiddenEntities(board, now, unit), filled(ring("#97a3bc"), { "stroke-dasharray": 2 }, []), `dashed: out of ${agent.name}'s sight`);
      add(entityRings(board, now, map, unit), ring(strong), `rings: ${mapMeaning(now)}`);
    }
  }
  if (isPlaced(places?.[index]) && agent.alive[row]) {
    if (episode.listening) {
      const arrows = messageArrows(episode.listening[row][index], places, index, unit);
      add(arrows, arrow([-8, 0], [8, 0], 0, 2, 0.8), "a message, as wide as its weight");
    }
    const [cx, cy] = places[index];
    const r = board.cell ? 0.6 * board.cell : 22 * unit;
    const edges = [[NIGHT, 5], ["white", 2.5]].map(([stroke, width]) => ({ stroke, "stroke-width": width * unit }));
    const circles = (where) => edges.map((edge) => svg("circle", { ...where, fill: "none", ...edge }));
    add(circles({ cx, cy, r }), [svg("circle", { r: 8, fill: NIGHT }), ring("white")], agent.name);
  }
  filled(element("frame"), { src: pictureAt(board, row), width: board.width, height: board.height }, []);
  element("overlay").setAttribute("viewBox", `0 0 ${board.width} ${board.height}`);
  element("overlay").replaceChildren(...layers, ...layers.filter((shape) => shape.matches("text"))); // Labels go on top.
  element("key").replaceChildren(...key);
}

function mapMeaning(now) {
  if (now.map === "contrast") return contrastWords(now).reading;
  return now.map === "occlusion" ? "occlusion" : `${now.map} attention`;
}

const keyEntry = (sign, meaning) => html("li", {}, sign, html("span", {}, meaning));

/** The game's own tile for each kind of thing that some agent sees, and for this one's regions. */
function tileKey({ board, agents, steps }, index) {
  board.examples ??= tileExamples(board, agents, steps);
  const tile = (number) => html("img", { src: board.tiles[number], alt: "" });
  const entries = [...board.examples].map(([kind, number]) => keyEntry(tile(number), KIND_NAMES[kind] ?? kind));
  const regions = board.regions?.[index].slice(0, 4) ?? [];
  return regions.length ? [...entries, keyEntry(regions.map(tile), `where ${agents[index].name} may collect`)] : entries;
}

function tileExamples(board, agents, steps) {
  const examples = new Map();
  const columns = board.width / board.cell;
  for (const row of steps.keys()) {
    agents.forEach(({ view, alive }, index) => {
      if (!isPlaced(board.agents[row]?.[index])) return;
      const [left, top] = board.corners[row][index].map((pixels) => pixels / board.cell);
      for (const [cell, code] of (alive[row] && view.cells?.[row]) || []) {
        const [x, y] = [left + (cell % view.columns), top + Math.floor(cell / view.columns)];
        const kind = view.kinds[code - 1] === "self" ? "coworker" : view.kinds[code - 1];
        const tile = x >= 0 && x < columns ? board.cells[row][y * columns + x] : undefined;
        if (kind && kind !== "wall" && tile !== undefined && !examples.has(kind)) examples.set(kind, tile);
      }
    });
  }
  return examples;
}

/** Darkens every cell that the agent does not see, whatever the weight of the patch that holds it. */
function veil(board, { agent, row, index }) {
  const [left, top] = board.corners[row][index];
  const { rows, columns, cells } = agent.view;
  const box = (x, y, width, height) => `M${x},${y}h${width}v${height}h${-width}Z`;
  const side = board.cell;
  const hole = (kind, cell) =>
    kind === "wall" ? "" : box(left + (cell % columns) * side, top + Math.floor(cell / columns) * side, side, side);
  const holes = cells ? cellKinds(agent.view, row).map(hole).join("") : box(left, top, columns * side, rows * side);
  const d = box(0, 0, board.width, board.height) + holes;
  return svg("path", { d, fill: NIGHT, "fill-rule": "evenodd", opacity: 0.6, "shape-rendering": "crispEdges" });
}

function patchFrames(board, { agent, row, index }, { values, scale }) {
  const [left, top] = board.corners[row][index];
  const side = board.cell * agent.view.patch;
  const [columns, line] = [agent.shape[1], Math.min(4, side / 10)];
  return values.map((value, token) => {
    const [x, y] = [left + (token % columns) * side, top + Math.floor(token / columns) * side];
    const box = { x: x + line / 2, y: y + line / 2, width: side - line, height: side - line, rx: line };
    const stroke = scale.place(value) < 0.25 ? "none" : scale.fill(value);
    return svg("rect", { "data-token": token, ...box, fill: "none", stroke, "stroke-width": line });
  });
}

function hiddenEntities(board, { agent, row, index }, unit) {
  const look = { r: 15 * unit, fill: NIGHT, "fill-opacity": 0.5, stroke: "#97a3bc", "stroke-width": unit };
  return board.entities[row][index]
    .filter((place, token) => isPlaced(place) && agent.in_sight[row][token] === 0)
    .map(([cx, cy]) => svg("circle", { class: "hidden-entity", cx, cy, ...look, "stroke-dasharray": 3 * unit }));
}

/** A ring around each entity that has a value, as thick as that is large. The largest get labels. */
function entityRings(board, { row, index }, { values, scale }, unit) {
  const places = board.entities[row][index];
  const tokens = [...places.keys()].filter((token) => values[token] && isPlaced(places[token]));
  const rings = tokens.map((token) => {
    const [cx, cy] = places[token];
    const line = { stroke: scale.fill(values[token]), "stroke-width": (1.5 + 5 * scale.place(values[token])) * unit };
    return svg("circle", { "data-token": token, cx, cy, r: 16 * unit, fill: "none", ...line });
  });
  const taken = places.filter(isPlaced);
  const strong = tokens.filter((token) => scale.place(values[token]) >= 0.22);
  const labels = strong.sort((a, b) => Math.abs(values[b]) - Math.abs(values[a])).slice(0, 6).flatMap((token) => {
    const [[x, y], [x2, y2]] = [places[token], freePlace(places[token], taken, board, unit)];
    const towards = (distance) => [x2 - x, y2 - y].map((part) => (part * distance) / Math.hypot(x2 - x, y2 - y));
    const [[dx1, dy1], [dx2, dy2]] = [towards(19 * unit), towards(-15 * unit)];
    taken.push([x2, y2]);
    const halo = { stroke: NIGHT, "stroke-width": 3 * unit, "paint-order": "stroke" };
    return [
      svg("line", { x1: x + dx1, y1: y + dy1, x2: x2 + dx2, y2: y2 + dy2, stroke: "white", "stroke-width": unit }),
      svg("text", { x: x2, y: y2, fill: "white", "font-size": 17 * unit, ...halo }, scale.text(values[token])),
    ];
  });
  return [...rings, ...labels];
}

/** Where a label can stand near a point: clear of all that is `taken`, and of the game's labels. */
function freePlace([x, y], taken, { width, height }, unit) {
  // Never straight above, where a game puts its own label.
  const options = [60, 90, 120].flatMap((distance) =>
    [3, 2, 4, 1, 5, 0, 6, 7, 11].map((hour) => {
      const angle = (hour * Math.PI) / 6;
      return [x + distance * unit * Math.cos(angle), y + distance * unit * Math.sin(angle)];
    }),
  );
  const room = ([a, b]) => {
    // A label is wider than it is high, and a caption is usually at the foot of a picture.
    const edge = Math.min(a - 12 * unit, width - a - 12 * unit, b, height - 36 * unit - b) + 28 * unit;
    return Math.min(58 * unit, edge, ...taken.map(([c, d]) => Math.hypot((a - c) / 1.4, b - d)));
  };
  return options.reduce((best, option) => (room(option) > room(best) ? option : best));
}
