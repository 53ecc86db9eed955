// The panel of an agent's actions. A click on one makes it the rival in the signed map.

const MOST_ACTIONS = 8;

function actionPanel({ agent, row, against }, pickRival) {
  const { title, names, part, best, taken, is_policy } = agent.actions;
  const values = agent.actions.values[row];
  const { entry, chosen, rival } = comparison(agent.actions, row, against);
  const rows = listedActions(values, part ? [...best[row], ...taken[row], rival] : [entry]);
  // Bars start at 0 and keep one scale through the episode, so that a near tie looks like one.
  agent.range ??= is_policy ? [0, 1] : rangeOf(agent.actions.values.filter((_, step) => agent.alive[step]).flat());
  const lead = part && rival !== null ? values[chosen] - values[rival] : 0;
  const usual = decimalsFor(largest(values));
  // Up to two more decimals may be needed to tell the two actions apart.
  const decimals = Math.max(2, usual, Math.min(decimalsFor(lead) - 1, usual + 2));
  const lines = rows.map((action) => {
    const marked = action === (rival ?? entry);
    const attributes = {
      id: `action-${action}`,
      class: best?.[row].includes(action) ? "action preferred" : "action",
      "aria-pressed": marked,
      disabled: values[action] === null ? "" : null,
    };
    const label = [
      html("span", {}, names[action]),
      bar(values[action] ?? 0, ...agent.range),
      html("span", {}, values[action] === null ? "illegal" : fixed(values[action], decimals)),
    ];
    return button(attributes, label, () => pickRival(action));
  });

  const named = (actions) => actions.map((action) => `“${names[action]}”`).join(" and ");
  const margin = Number(lead.toFixed(decimals)) ? `by ${fixed(lead, decimals)} over` : "in a tie with";
  const notes = [
    part && `Prefers ${named(best[row])}${rival === null ? "" : `, ${margin} ${named([rival])}`}.`,
    part && `${taken[row]}` !== `${best[row]}` && `Takes ${named(taken[row])}, by chance.`,
    rows.length < values.length && `The ${values.length - rows.length} lower ones are not listed.`,
  ];
  return panel("actions", title, html("div", { class: "rows" }, lines), notes.filter(Boolean).join(" "));
}

/** All actions in their order. Of many, those in `needed` and the highest, in order of value. */
function listedActions(values, needed) {
  const all = [...values.keys()];
  if (all.length <= MOST_ACTIONS + 1) return all;
  const byValue = (a, b) => (values[b] ?? -Number.MAX_VALUE) - (values[a] ?? -Number.MAX_VALUE);
  const kept = new Set(needed.filter((action) => action !== null));
  for (const action of all.sort(byValue)) if (kept.size < MOST_ACTIONS) kept.add(action);
  return [...kept].sort(byValue);
}

const rangeOf = (values) => values.reduce(([low, high], x) => [Math.min(low, x), Math.max(high, x)], [0, 0]);
