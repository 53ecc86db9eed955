// The maps of one moment: a value for each token, and the scale that colours it.

const TITLES = {
  standard: "Standard",
  class: "Class",
  positional: "Positional",
  contrast: "Contrast",
  occlusion: "Occlusion",
};

const mapKinds = (agent) => Object.keys(TITLES).filter((kind) => kind in agent.attention || ["contrast", "occlusion"].includes(kind));

/** One head's weights, or their mean if `head` is null. Entry 0 is the saliency token's. */
function ofHead(heads, head) {
  if (head !== null) return heads[head];
  return heads[0].map((_, token) => sum(heads.map((own) => own[token])) / heads.length);
}

/**
 * The preferred action and its rival: `against`, or the runner-up where that is null, illegal or
 * itself preferred. The rival is null if nothing else is allowed. For a continuous action, `entry`
 * is the one to explain.
 */
function comparison({ values, part, best }, row, against) {
  if (!part) return { entry: against ?? 0 };
  const own = values[row];
  const others = [...own.keys()].filter((action) => own[action] !== null && !best[row].includes(action));
  const gap = (action) => own[best[row][part[action]]] - own[action];
  const runnerUp = others.reduce((a, b) => (a === null || gap(b) < gap(a) ? b : a), null);
  const rival = others.includes(against) ? against : runnerUp;
  return { chosen: best[row][part[rival] ?? 0], rival };
}

/** Each token's part in the gap between the two actions, as `Contrast.between` gives it. */
function contrastAt(agent, row, against) {
  const { entry, chosen, rival } = comparison(agent.actions, row, against);
  return agent.effects[row].map((own) => {
    if (own === null || rival === null) return null;
    return entry === undefined ? own[chosen] - own[rival] : own[entry];
  });
}

/** The scales hold still through the episode, so that a colour always means the same value. */
function scalesOf(colours, agent, head, against) {
  const rows = [...agent.alive.keys()].filter((row) => agent.alive[row]);
  const top = (valuesAt) => largest(rows.map((row) => largest(valuesAt(row))));
  const attentionAt = (row) => Object.values(agent.attention).flatMap((all) => ofHead(all[row], head).slice(1));
  // A contrast has no bounds, and its few largest would leave all other steps pale.
  const peaks = rows.map((row) => largest(contrastAt(agent, row, against))).filter(Boolean).sort((a, b) => a - b);
  return {
    attention: colourScale(colours.attention, top(attentionAt)),
    contrast: colourScale(colours.contrast, peaks[Math.floor(0.8 * peaks.length)] ?? 0, true),
    occlusion: colourScale(colours.occlusion, top((row) => agent.occlusion[row])),
  };
}

function mapsAt(agent, { row, head, against }, scales) {
  const attention = mapKinds(agent).filter((kind) => kind in agent.attention).map((kind) => {
    const [saliency, ...values] = ofHead(agent.attention[kind][row], head);
    return [kind, { values, saliency, scale: scales.attention }];
  });
  return {
    ...Object.fromEntries(attention),
    contrast: { values: contrastAt(agent, row, against), scale: scales.contrast },
    occlusion: { values: agent.occlusion[row], scale: scales.occlusion },
  };
}

/** The question that the signed map answers, and how to read its colours. */
function contrastWords({ agent, row, against }) {
  const { names, is_policy } = agent.actions;
  const { entry, chosen, rival } = comparison(agent.actions, row, against);
  if (rival === null) return { question: "No other action", reading: "Only one action is allowed at this step." };
  if (entry !== undefined) {
    return { question: `What moves “${names[entry]}”?`, reading: `Blue raises “${names[entry]}”, and red lowers it.` };
  }
  const [a, b] = [`“${names[chosen]}”`, `“${names[rival]}”`];
  const unit = is_policy ? "log-probability" : "action value";
  return { question: `Why ${a}, not ${b}?`, reading: `Blue favours ${a} and red ${b}, in ${unit}.` };
}

/** The kind of thing in each cell of a grid observation, or null where there is none. */
function cellKinds({ rows, columns, kinds, usual, cells }, row) {
  const codes = Array(rows * columns).fill(usual);
  for (const [cell, code] of cells[row]) codes[cell] = code;
  return codes.map((code) => kinds[code - 1] ?? null);
}
