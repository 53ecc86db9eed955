// The game's own picture, with the chosen heatmap and the messages drawn over it.

function drawBoard(data, now) {
  const { board } = data;
  const places = board.agents?.[now.step];
  const map = now.maps[now.map];
  const layers = [];
  if (map && board.corners && now.agent.view) layers.push(...patchesOnBoard(board, now, map));
  if (places && data.listening) {
    layers.push(...messageArrows(data.listening[now.step], places, [now.index], now.index, 30));
  }
  if (map && board.entities) layers.push(...entitiesOnBoard(board, now, map));
  if (places) {
    const [cx, cy] = places[now.index];
    const r = board.cell ? 0.58 * board.cell : 14;
    layers.push(svg("circle", { cx, cy, r, fill: "none", stroke: "white", "stroke-width": 2.5 }));
  }
  document.getElementById("frame").src = board.pictures[now.step];
  const overlay = document.getElementById("overlay");
  overlay.setAttribute("viewBox", `0 0 ${board.width} ${board.height}`);
  overlay.replaceChildren(...layers);
}

/** A spotlight: the board is dimmed where the weight is low, and framed in its colour where high. */
function patchesOnBoard(board, now, { weights, scale }) {
  const [left, top] = board.corners[now.step][now.index];
  const side = board.cell * now.agent.view.patch;
  const [rows, columns] = now.agent.shape;
  const outside = `M0,0H${board.width}V${board.height}H0Z M${left},${top}h${columns * side}v${rows * side}H${left}Z`;
  const veils = [svg("path", { d: outside, class: "veil", "fill-rule": "evenodd", opacity: 0.48 })];
  const frames = [];
  const line = Math.min(4, side / 8);
  weights.slice(1).forEach((weight, token) => {
    const [x, y] = [left + (token % columns) * side, top + Math.floor(token / columns) * side];
    const place = scale.place(weight);
    const opacity = Math.max(0, (side > board.cell ? 0.52 : 0.3) - 1.1 * place);
    veils.push(svg("rect", { "data-token": token, class: "veil", x, y, width: side, height: side, opacity }));
    if (place < 0.2) return;
    const box = { x: x + line / 2, y: y + line / 2, width: side - line, height: side - line, rx: line };
    const colour = scale.fill(weight);
    frames.push(svg("rect", { ...box, fill: colour, "fill-opacity": 0.14, stroke: colour, "stroke-width": line }));
  });
  return [...veils, ...frames];
}

/** A ring around each entity that has any weight, which grows with it, and a beam to it. */
function entitiesOnBoard(board, now, { weights, scale }) {
  const places = board.entities[now.index][now.step];
  const [x1, y1] = board.agents[now.step][now.index];
  return places.flatMap(([x, y], token) => {
    const weight = weights[1 + token];
    if (!weight) return [];
    const [stroke, place] = [scale.fill(weight), scale.place(weight)];
    const r = 15 + 16 * place;
    const beam = { x1, y1, x2: x, y2: y, stroke, "stroke-width": 1 + 5 * place, opacity: 0.75 * place };
    const ring = { cx: x, cy: y, r, stroke, "stroke-width": 2.5, fill: stroke, "fill-opacity": 0.16 };
    return [
      svg("line", beam),
      svg("circle", { "data-token": token, ...ring }),
      ...(weight >= 0.05 ? [svg("text", { x, y: y + (y > board.height * 0.8 ? -1 : 1) * (r + 11), "font-size": 14 }, short(weight))] : []),
    ];
  });
}

