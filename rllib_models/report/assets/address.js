// The player's state as the end of the page's address: #step=40&agent=agent_2&head=1&map=class

/** What an agent offers for the choices that follow it, each as [value, name in the address]. */
function optionsOf(agent) {
  const heads = [...(agent.attention.standard?.[0].keys() ?? [])];
  const { names, part } = agent.actions;
  return {
    head: [[null, "mean"], ...heads.map((head) => [head, `${head}`])],
    map: [...mapKinds(agent).map((kind) => [kind, kind]), [null, "none"]],
    against: [...(part ? [[null, "runner-up"]] : []), ...names.entries()],
  };
}

function writeAddress(episodes, state) {
  const { steps, agents } = episodes[state.number];
  const address = new URLSearchParams({ step: steps[state.row] + 1, agent: agents[state.index].name });
  for (const [name, options] of Object.entries(optionsOf(agents[state.index]))) {
    const isUsual = name === "against" && state.against === options[0][0];
    if (!isUsual) address.set(name, options.find(([value]) => value === state[name])[1]);
  }
  if (state.number) address.set("episode", state.number + 1);
  history.replaceState(null, "", `#${address}`);
}

/** The state that the address names, and a note on each part of it that this page lacks. */
function readAddress(episodes) {
  const [address, notes] = [new URLSearchParams(location.hash.slice(1)), []];
  const read = (name, options, usual = options[0][0]) => {
    const found = options.find(([, word]) => word === address.get(name));
    if (address.has(name) && !found) notes.push(`This page has no ${name}=${address.get(name)}.`);
    return found ? found[0] : usual;
  };
  const number = read("episode", episodes.map((_, n) => [n, `${n + 1}`]));
  const { steps, agents, opening } = episodes[number];
  const asked = Number.parseInt(address.get("step")) - 1;
  const nearest = steps.reduce((a, _, b) => (Math.abs(steps[b] - asked) < Math.abs(steps[a] - asked) ? b : a), 0);
  const row = read("step", steps.map((step, n) => [n, `${step + 1}`]), Number.isNaN(asked) ? opening.row : nearest);
  if (row === nearest && steps[row] !== asked && !Number.isNaN(asked)) notes.push("It shows the nearest step.");
  const index = read("agent", agents.map(({ name }, n) => [n, name]), opening.index);
  const rest = Object.entries(optionsOf(agents[index])).map(([name, options]) => [name, read(name, options)]);
  return { state: { number, row, index, ...Object.fromEntries(rest) }, notes };
}
