// The player's state, and the controls that change it.

const STEPS_PER_SECOND = 7;
const element = (id) => document.getElementById(id);

const packed = Uint8Array.from(atob(element("replay").textContent), (letter) => letter.charCodeAt(0));
const data = await new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).json();

const last = data.steps.length - 1;
const kinds = Object.keys(TITLES).filter((kind) => kind in data.agents[0].maps);
const heads = data.agents[0].maps.standard?.[0].map((_, head) => [head, `${head}`]) ?? [];
const choices = {
  index: { id: "agents", key: "a", options: data.agents.map(({ name }, index) => [index, name]) },
  head: { id: "heads", key: "h", options: [[-1, "mean"], ...heads] },
  map: { id: "maps", key: "m", options: [...kinds.map((kind) => [kind, TITLES[kind]]), [null, "Nothing"]] },
};
const state = { step: 0, index: 0, head: -1, map: kinds[0] };
const knownScales = new Map();
let timer = null;

/** The scales hold still through the episode, so that a colour always means the same weight. */
function scalesFor(agent, head) {
  const top = (names) =>
    largest(names.flatMap((kind) => agent.maps[kind].map((step) => largest(ofHead(step, head).slice(1)))));
  return {
    attention: colourScale(data.colours.attention, top(kinds.slice(0, -1))),
    occlusion: colourScale(data.colours.occlusion, top(["occlusion"])),
  };
}

function show(changes) {
  Object.assign(state, changes);
  const { step, index, head } = state;
  const agent = data.agents[index];
  const key = `${index} ${head}`;
  if (!knownScales.has(key)) knownScales.set(key, scalesFor(agent, head));
  const scales = knownScales.get(key);
  const maps = Object.fromEntries(
    kinds.map((kind) => [kind, { weights: ofHead(agent.maps[kind][step], head), scale: scales[kind] ?? scales.attention }]),
  );
  const now = { ...state, agent, maps };
  if (data.board) drawBoard(data, now);
  drawPanels(data, now);
  element("scrub").value = step;
  element("clock").textContent = `step ${data.steps[step] + 1} of ${data.length}`;
  for (const [name, { id, options }] of Object.entries(choices)) {
    options.forEach(([value], place) => element(id).children[place].setAttribute("aria-pressed", value === state[name]));
  }
}

function play(on) {
  clearInterval(timer);
  timer = on ? setInterval(() => show({ step: (state.step + 1) % (last + 1) }), 1000 / STEPS_PER_SECOND) : null;
  element("play").textContent = on ? "❚❚" : "▶";
  element("play").setAttribute("aria-label", on ? "Pause" : "Play");
}

function goTo(step) {
  play(false);
  show({ step: Math.max(0, Math.min(last, step)) });
}

function cycle(name, direction) {
  const values = choices[name].options.map(([value]) => value);
  show({ [name]: values.at((values.indexOf(state[name]) + direction) % values.length) });
}

function onKey(event) {
  // Once the player is scrolled away, the keys go back to scrolling the page.
  if (event.ctrlKey || event.metaKey || event.altKey || element("player").getBoundingClientRect().bottom < 0) return;
  if (event.key === " " && event.target.matches("button:focus-visible")) return;
  const stride = event.shiftKey ? 10 : 1;
  const actions = {
    " ": () => play(timer === null),
    arrowleft: () => goTo(state.step - stride),
    arrowright: () => goTo(state.step + stride),
  };
  for (const [name, { key }] of Object.entries(choices)) actions[key] = () => cycle(name, event.shiftKey ? -1 : 1);
  const action = actions[event.key.toLowerCase()];
  if (action) {
    event.preventDefault();
    action();
  }
}

for (const [name, { id, options }] of Object.entries(choices)) {
  for (const [value, label] of options) {
    const button = html("button", { type: "button" }, label);
    button.addEventListener("click", (event) => {
      show({ [name]: value });
      if (event.detail) button.blur(); // after a mouse click, Space should still play
    });
    element(id).append(button);
  }
}
element("heads").hidden = heads.length < 2;
element("maps").hidden = !data.board?.agents;
element("board").hidden = !data.board;
element("player").classList.toggle("blind", !data.board);
element("scrub").max = last;
element("scrub").addEventListener("input", (event) => goTo(event.target.valueAsNumber));
element("play").addEventListener("click", () => play(timer === null));
document.addEventListener("keydown", onKey);
show({});
element("player").setAttribute("aria-busy", false);
