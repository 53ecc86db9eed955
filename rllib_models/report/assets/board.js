// The game's own picture, with the chosen heatmap and the messages drawn over it.

function drawBoard(data, now) {
  const { board } = data;
  const places = board.agents?.[now.step];
  const map = now.maps[now.map];
  const layers = [];
  if (map && board.corners && now.agent.view) layers.push(...patchesOnBoard(board, now, map));
  if (map && board.entities) layers.push(...entitiesOnBoard(board, now, map));
  if (places && data.listening) {
    layers.push(...messageArrows(data.listening[now.step], places, [now.index], now.index, 24));
  }
  if (places && board.cell) {
    const [cx, cy] = places[now.index];
    layers.push(svg("circle", { cx, cy, r: 0.62 * board.cell, fill: "none", stroke: "white", "stroke-width": 2.5 }));
  }
  document.getElementById("frame").src = board.pictures[now.step];
  const overlay = document.getElementById("overlay");
  overlay.setAttribute("viewBox", `0 0 ${board.width} ${board.height}`);
  overlay.replaceChildren(...layers);
}

function patchesOnBoard(board, now, { weights, scale }) {
  const [left, top] = board.corners[now.step][now.index];
  const side = board.cell * now.agent.view.patch;
  const columns = now.agent.shape[1];
  const inset = Math.min(2, side / 24);
  return weights.slice(1).map((weight, token) =>
    svg("rect", {
      "data-token": token,
      x: left + (token % columns) * side + inset,
      y: top + Math.floor(token / columns) * side + inset,
      width: side - 2 * inset,
      height: side - 2 * inset,
      rx: 3,
      fill: scale.fill(weight),
      "fill-opacity": 0.5 - 0.2 * scale.place(weight),
      stroke: scale.fill(weight),
      "stroke-opacity": scale.place(weight),
      "stroke-width": 2 * inset,
    }),
  );
}

/** A ring around each entity in sight, which grows with its weight, and a beam to it. */
function entitiesOnBoard(board, now, { weights, scale }) {
  const places = board.entities[now.index][now.step];
  const [x1, y1] = board.agents[now.step][now.index];
  return places.flatMap(([x, y], token) => {
    const weight = weights[1 + token];
    if (weight === undefined || !now.agent.in_sight[now.step][token]) return [];
    const [stroke, place] = [scale.fill(weight), scale.place(weight)];
    const r = 13 + 20 * place;
    const beam = { x1, y1, x2: x, y2: y, stroke, "stroke-width": 1 + 5 * place, opacity: 0.75 * place };
    const ring = { cx: x, cy: y, r, stroke, "stroke-width": 2.5, fill: stroke, "fill-opacity": 0.25 };
    return [
      svg("line", beam),
      svg("circle", { "data-token": token, ...ring }),
      ...(weight >= 0.05 ? [svg("text", { x, y: y + r + 11, "font-size": 14 }, short(weight))] : []),
    ];
  });
}

