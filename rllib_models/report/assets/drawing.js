// What the board and the panels both draw with. Names only ever enter the page as text nodes.

const SVG = document.getElementById("overlay").namespaceURI;
const TITLES = { standard: "Standard", class_: "Class", positional: "Positional", occlusion: "Occlusion" };
const MESSAGE = "#ff9ad5";

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter((child) => child !== null));
  return element;
}

const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) => filled(document.createElementNS(SVG, tag), attributes, children);
const short = (value, digits = 2) => value.toFixed(digits).replace(/^0\./, ".");
const largest = (values) => values.reduce((a, b) => Math.max(a, b), 0);

/** A square-root colour scale from 0 to `top`, so that small weights still show. */
function colourScale(colours, top) {
  const place = (value) => Math.min(1, Math.sqrt(value / (top || 1)));
  return {
    colours,
    top,
    place,
    fill: (value) => colours[Math.round(place(value) * (colours.length - 1))],
    ink: (value) => (place(value) > 0.62 ? "#0c111d" : "#ffffff"),
  };
}

/** One head's weights, or their mean if `head` is -1. Entry 0 is the saliency token's. */
function ofHead(heads, head) {
  if (head >= 0) return heads[Math.min(head, heads.length - 1)];
  return heads[0].map((_, token) => heads.reduce((sum, own) => sum + own[token], 0) / heads.length);
}

/** An arrow that bends to its left, so that two agents can each send to the other. */
function arrow([x1, y1], [x2, y2], gap, width, opacity) {
  const length = Math.hypot(x2 - x1, y2 - y1);
  if (length < 2.5 * gap) gap = length / 4;
  const [cx, cy] = [(x1 + x2) / 2 + (y2 - y1) * 0.14, (y1 + y2) / 2 - (x2 - x1) * 0.14];
  const inwards = (x, y, distance) => {
    const share = distance / (Math.hypot(cx - x, cy - y) || 1);
    return [x + (cx - x) * share, y + (cy - y) * share];
  };
  const size = 5 + 1.7 * width;
  const [tip, neck] = [inwards(x2, y2, gap), inwards(x2, y2, gap + size)];
  const [dx, dy] = [(tip[1] - neck[1]) / 2, (neck[0] - tip[0]) / 2];
  return svg(
    "g",
    { class: "message", opacity },
    svg("path", { d: `M${inwards(x1, y1, gap)} Q${cx},${cy} ${neck}`, fill: "none", stroke: MESSAGE, "stroke-width": width }),
    svg("path", { d: `M${tip} L${neck[0] + dx},${neck[1] + dy} L${neck[0] - dx},${neck[1] - dy}Z`, fill: MESSAGE }),
  );
}

/** An arrow from each sender to each of `receivers`, as wide as the attention that it gets. */
function messageArrows(listening, places, receivers, chosen, gap) {
  return receivers.flatMap((receiver) =>
    listening[receiver].flatMap((weight, sender) =>
      sender === receiver || weight < 0.005
        ? []
        : [arrow(places[sender], places[receiver], gap, 0.6 + 6 * weight, receiver === chosen ? 0.95 : 0.25)],
    ),
  );
}

