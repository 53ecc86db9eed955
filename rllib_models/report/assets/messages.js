// Whose messages an agent weighs: the panel, and the arrows on the board.

const MESSAGE = "#e862ae";
const MOST_SENDERS = 6;

function messagePanel({ episode, agent, row, index }) {
  const [gate, weights] = [agent.gate?.[row], episode.listening?.[row][index]];
  const sigma = typeof gate === "number" ? `Gate\u00a0σ\u00a0=\u00a0${fixed(gate)}.` : "";
  if (!weights) return panel("messages", "Gate", null, sigma);
  if (!sum(weights)) return panel("messages", "Messages", null, `None has arrived. ${sigma}`);

  const senders = [...weights.keys()].filter((sender) => weights[sender] > 0);
  if (senders.length > MOST_SENDERS) senders.sort((a, b) => weights[b] - weights[a]);
  const rest = senders.length > MOST_SENDERS ? senders.splice(MOST_SENDERS - 1) : [];
  const labels = senders.map((sender) => [
    sender === index ? "its own" : episode.agents[sender].name,
    Array.isArray(gate) ? html("small", {}, `σ = ${fixed(gate[sender])}`) : null,
  ]);
  const shares = senders.map((sender) => weights[sender]);
  if (rest.length) {
    labels.push(`${rest.length} others`);
    shares.push(sum(rest.map((sender) => weights[sender])));
  }
  const lines = hundredths(shares).map((share, line) =>
    html("div", {}, html("span", {}, labels[line]), bar(shares[line], 0, 1, MESSAGE), html("span", {}, fixed(share / 100))),
  );
  const content = html("div", { class: "rows" }, lines);
  return panel("messages", "Messages", content, `The weight that it gives to each sender's message. ${sigma}`);
}

/** Shares in whole hundredths, rounded so that they keep their sum. */
function hundredths(shares) {
  const whole = shares.map((share) => Math.floor(100 * share));
  const byLoss = [...shares.keys()].sort((a, b) => 100 * shares[b] - whole[b] - (100 * shares[a] - whole[a]));
  for (const line of byLoss.slice(0, Math.round(100 * sum(shares)) - sum(whole))) whole[line] += 1;
  return whole;
}

/** An arrow from each of the strongest senders, as wide as the weight that it gets. */
function messageArrows(weights, places, receiver, unit) {
  return [...weights.keys()]
    .filter((sender) => sender !== receiver && isPlaced(places[sender]) && weights[sender] >= 0.005)
    .sort((a, b) => weights[b] - weights[a])
    .slice(0, MOST_SENDERS)
    .map((sender) => arrow(places[sender], places[receiver], 26 * unit, 0.8 + 6 * weights[sender], unit));
}

/** An arrow that stops `gap` short of each end. It bends, so as not to hide a line of sight. */
function arrow([x1, y1], [x2, y2], gap, width, unit) {
  const length = Math.hypot(x2 - x1, y2 - y1);
  if (length < 2.5 * gap) gap = length / 4;
  const [cx, cy] = [(x1 + x2) / 2 + (y2 - y1) * 0.14, (y1 + y2) / 2 - (x2 - x1) * 0.14];
  const inwards = (x, y, distance) => {
    const share = distance / (Math.hypot(cx - x, cy - y) || 1);
    return [x + (cx - x) * share, y + (cy - y) * share];
  };
  const [tip, neck] = [inwards(x2, y2, gap), inwards(x2, y2, gap + (6 + 1.7 * width) * unit)];
  const [dx, dy] = [(tip[1] - neck[1]) / 2, (neck[0] - tip[0]) / 2];
  const line = { fill: "none", stroke: MESSAGE, "stroke-width": width * unit };
  return svg(
    "g",
    { class: "message" },
    svg("path", { d: `M${inwards(x1, y1, gap)} Q${cx},${cy} ${neck}`, ...line }),
    svg("path", { d: `M${tip} L${neck[0] + dx},${neck[1] + dy} L${neck[0] - dx},${neck[1] - dy}Z`, fill: MESSAGE }),
  );
}
