// The player's state, and the controls that change it.

const STEPS_PER_SECOND = 7;
const MOST_BUTTONS = 8;

const unpacked = new Blob([fromBase64(element("replay").textContent)]).stream().pipeThrough(new DecompressionStream("gzip"));
const { episodes, colours } = await new Response(unpacked).json();
await Promise.all(episodes.filter(({ board }) => board).map(({ board }) => loadTiles(board)));

/** The `number` of the episode, the `row` of its steps, the agent's `index`, and `optionsOf` it. */
const state = {};
const knownScales = new Map();
let timer = null;

/** For each control, its options as [value, label], and the key that cycles through them. */
function choices() {
  const { agents } = episodes[state.number];
  const { head, map, against } = optionsOf(agents[state.index]);
  const labelled = (kind) => [kind, TITLES[kind] ?? "Nothing"];
  return {
    number: { id: "episodes", key: "e", options: episodes.map((_, number) => [number, `${number + 1}`]) },
    index: { id: "agents", key: "a", options: agents.map(({ name }, index) => [index, name]) },
    head: { id: "heads", key: "h", options: head.length > 2 ? head : head.slice(0, 1) },
    map: { id: "maps", key: "m", options: map.map(([kind]) => labelled(kind)) },
    against: { id: "rivals", key: "c", options: against, isList: true },
  };
}

/** A change by the reader. Another episode opens on its own moment. */
function choose(changes) {
  const isOther = (changes.number ?? state.number) !== state.number;
  show(isOther ? { row: episodes[changes.number].opening.row, ...changes } : changes);
  element("notice").textContent = "";
  writeAddress(episodes, state);
}

function show(changes) {
  Object.assign(state, changes);
  const episode = episodes[state.number];
  const agent = episode.agents[state.index];
  // Agents may differ in their heads, maps and actions.
  for (const [name, options] of Object.entries(optionsOf(agent))) {
    if (!options.some(([value]) => value === state[name])) state[name] = options[0][0];
  }
  const key = [state.number, state.index, state.head, state.against].join();
  if (!knownScales.has(key)) knownScales.set(key, scalesOf(colours, agent, state.head, state.against));
  const now = { ...state, episode, agent, maps: mapsAt(agent, state, knownScales.get(key)) };

  element("picture").hidden = !episode.board;
  element("player").classList.toggle("blind", !episode.board);
  if (episode.board) drawBoard(now);
  element("board-legend").replaceChildren(...(isOnBoard(episode) && state.map ? [legend(now.maps[state.map].scale)] : []));
  drawPanels(now);
  drawClock(episode);
  for (const [name, choice] of Object.entries(choices())) drawChoice(name, choice);
  element("maps").hidden = !isOnBoard(episode);
  element("rivals").setAttribute("aria-label", agent.actions.part ? "Contrast with" : "Contrast of");
}

const isOnBoard = ({ board }) => Boolean(board?.corners || board?.entities);

function drawPanels(now) {
  const focused = document.activeElement.closest("#panels .action")?.id;
  const panels = panelsOf(now, (against) => choose({ against }));
  for (const made of panels.filter(({ id }) => id !== "gone")) {
    const width = made.querySelector(".map") ? 300 : made.id === "tokens" ? 620 : 400;
    made.append(saveButtons(made.firstChild.textContent, () => moment(made.id, [made], width)));
  }
  element("panels").replaceChildren(...panels);
  if (focused) element(focused)?.focus({ preventScroll: true });
}

/** Parts of the player as a picture to save, with a line that says what they are of. */
async function moment(what, parts, width) {
  const { steps, agents } = episodes[state.number];
  const facts = [agents[state.index].name, `episode ${state.number + 1}`, `step ${steps[state.row] + 1}`];
  if (state.head !== null) facts.push(`head ${state.head}`);
  const text = await onPaper([...parts, html("p", { class: "hint" }, facts.join(", "))], width);
  return { name: [what, ...facts].join("-"), text };
}

function drawClock({ steps, length, ...episode }) {
  element("scrub").max = steps.length - 1;
  element("scrub").value = state.row;
  element("clock").textContent = `step ${steps[state.row] + 1} of ${length}`;
  const stride = steps.length > 1 ? steps[1] - steps[0] : length;
  const gaps = stride > 1 ? ` To keep the page small, it shows one step in ${stride}.` : "";
  const earned = fixed(episode.return, Math.max(1, decimalsFor(Math.abs(episode.return))));
  element("about").textContent = `Episode ${state.number + 1} has a return of ${earned}.${gaps}`;
}

/** A few options are buttons, and many are a list. They are made anew only when they change. */
function drawChoice(name, { id, options, isList = options.length > MOST_BUTTONS }) {
  const [group, offered] = [element(id), JSON.stringify(options)];
  if (group.offered !== offered) {
    const buttons = options.map(([value, label]) =>
      button({}, label, (event) => {
        choose({ [name]: value });
        if (event.detail) event.currentTarget.blur(); // After a click, Space should still play.
      }),
    );
    const list = html("select", { "aria-labelledby": id }, options.map(([, label]) => html("option", {}, label)));
    list.addEventListener("change", () => choose({ [name]: options[list.selectedIndex][0] }));
    group.replaceChildren(...(isList ? [list] : buttons));
    group.offered = offered;
  }
  const chosen = options.findIndex(([value]) => value === state[name]);
  if (isList) group.firstChild.selectedIndex = chosen;
  else options.forEach((_, place) => group.children[place].setAttribute("aria-pressed", place === chosen));
  group.hidden = options.length < 2 && name !== "index";
}

function play(on) {
  clearInterval(timer);
  if (timer !== null) writeAddress(episodes, state);
  timer = on ? setInterval(playOneStep, 1000 / STEPS_PER_SECOND) : null;
  element("play").textContent = on ? "❚❚" : "▶";
  element("play").setAttribute("aria-label", on ? "Pause" : "Play");
}

function playOneStep() {
  const row = (state.row + 1) % episodes[state.number].steps.length;
  // Browsers limit how often the address may change.
  (row % STEPS_PER_SECOND ? show : choose)({ row });
}

function goTo(row) {
  play(false);
  choose({ row: Math.max(0, Math.min(episodes[state.number].steps.length - 1, row)) });
}

function onKey(event) {
  // Once the player is scrolled away, the keys go back to scrolling the page.
  if (event.ctrlKey || event.metaKey || event.altKey || element("player").getBoundingClientRect().bottom < 0) return;
  if (event.target.matches("select") || (event.key === " " && event.target.matches("button:focus-visible"))) return;
  const stride = event.shiftKey ? 10 : 1;
  const actions = {
    " ": () => play(timer === null),
    arrowleft: () => goTo(state.row - stride),
    arrowright: () => goTo(state.row + stride),
  };
  for (const [name, { key, options }] of Object.entries(choices())) {
    const next = options.findIndex(([value]) => value === state[name]) + (event.shiftKey ? -1 : 1);
    actions[key] = () => choose({ [name]: options.at(next % options.length)[0] });
  }
  const action = actions[event.key.toLowerCase()];
  if (action) {
    event.preventDefault();
    action();
  }
}

function openAddress() {
  const { state: named, notes } = readAddress(episodes);
  show(named);
  element("notice").textContent = notes.join(" ");
}

element("scrub").addEventListener("input", (event) => goTo(event.target.valueAsNumber));
element("back").addEventListener("click", () => goTo(state.row - 1));
element("forth").addEventListener("click", () => goTo(state.row + 1));
element("play").addEventListener("click", () => play(timer === null));
// Playing redraws the panels, which would take a button away in the middle of a click.
element("panels").addEventListener("pointerdown", () => play(false));
element("about").after(saveButtons("the board", () => moment("board", [element("picture")], 660)));
document.addEventListener("keydown", onKey);
addEventListener("hashchange", openAddress);
openAddress();
element("player").setAttribute("aria-busy", false);
