// What every part of the page draws with. Names only ever enter the page as text nodes.

const element = (id) => document.getElementById(id);
const SVG = element("overlay").namespaceURI;
const NIGHT = "#0c111d";

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) if (value !== null) node.setAttribute(name, value);
  node.append(...children.flat(2).filter((child) => child !== null));
  return node;
}

const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) => filled(document.createElementNS(SVG, tag), attributes, children);
const sum = (values) => values.reduce((a, b) => a + b, 0);
const largest = (values) => values.reduce((a, b) => Math.max(a, Math.abs(b)), 0);

function button(attributes, label, onClick) {
  const made = html("button", { type: "button", ...attributes }, label);
  made.addEventListener("click", onClick);
  return made;
}

/** A card beside the board. `caption` goes under its content. */
function panel(id, title, content, ...caption) {
  return html("div", { id, class: `panel ${id}` }, html("h3", {}, title), content, html("p", {}, ...caption));
}

/** With a true minus sign, and no sign at all on what rounds to zero. */
function fixed(value, decimals = 2, plus = "") {
  const digits = Math.abs(value).toFixed(decimals);
  return (Number(digits) === 0 ? "" : value < 0 ? "−" : plus) + digits;
}

const short = (...given) => fixed(...given).replace(/^([−+]?)0\./, "$1.");

/** The decimals that give `size` two digits, so that small values do not all read 0.00. */
const decimalsFor = (size) => (size ? Math.min(8, Math.max(0, 1 - Math.floor(Math.log10(size)))) : 2);

/**
 * A square-root colour scale, so that small weights still show: from 0 to `top`, or if `signed`
 * from -`top`. What lies beyond takes the colour of the end. A value of null was not measured.
 */
function colourScale(colours, top, signed = false) {
  const place = (value) => Math.min(1, Math.sqrt(Math.abs(value) / (top || 1)));
  const along = (value) => (signed ? (1 + Math.sign(value) * place(value)) / 2 : place(value));
  const fill = (value) => colours[Math.round(along(value) * (colours.length - 1))];
  const decimals = (value) => decimalsFor(Math.max(signed ? Math.abs(value) : 0, Math.min(top, 0.99)));
  const text = (value) => (value === null ? "–" : short(value, decimals(value), signed ? "+" : ""));
  return { colours, top, signed, place, fill, text, ink: (value) => inkOn(fill(value)) };
}

function inkOn(colour) {
  const [red, green, blue] = [1, 3, 5].map((at) => (parseInt(colour.slice(at, at + 2), 16) / 255) ** 2.2);
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue > 0.19 ? NIGHT : "#ffffff";
}

/** A scale's colours, as shapes and not as a background, which a printer would drop. */
function legend({ colours, top, signed, text }) {
  if (!top) return html("div", { class: "legend" }, "0 throughout the episode");
  const strip = colours.map((fill, x) => svg("rect", { x, width: colours.length - x, height: 1, fill }));
  const ticks = signed ? [`≤ ${text(-top)}`, "0", `≥ ${text(top)}`] : ["0", text(top / 4), text(top)];
  return html(
    "div",
    { class: "legend" },
    svg("svg", { viewBox: `0 0 ${colours.length} 1`, preserveAspectRatio: "none" }, strip),
    html("div", {}, ticks.map((tick) => html("span", {}, tick))),
  );
}

/** A bar from 0 to `value`, on an axis from `low` to `high` that holds 0. */
function bar(value, low, high, fill = null) {
  const at = (x) => (100 * (x - low)) / (high - low || 1);
  const [start, end] = [at(Math.min(value, 0)), at(Math.max(value, 0))];
  return svg(
    "svg",
    { class: "bar", viewBox: "0 0 100 1", preserveAspectRatio: "none" },
    svg("rect", { x: start, width: end - start, height: 1, style: fill && `fill: ${fill}` }),
    low < 0 ? svg("rect", { class: "axis", x: at(0) - 0.4, width: 0.8, height: 1 }) : null,
  );
}
