// The plot of one odd cell: against its column, or against the column that it contradicts.
const GREY = "#8fa3b8";
const colorOf = (place) => (standsOut(place) ? "#c8402a" : "#1c2733");
const scattered = (count, step) => Array.from({ length: count }, (_, number) => ((number * step) % 1) - 0.5);
const plainAxis = (text) => ({ title: { text, standoff: 6, font: { size: 11 } }, gridcolor: "#edf0f3", zeroline: false, automargin: true, fixedrange: true });

// The common levels and the wanted ones. -1 stands for all the others.
function levelsToShow(axis, wanted) {
  const levels = [...new Set([...Array(axis.common).keys(), ...wanted.filter((level) => level in axis.labels)])];
  return levels.reduce((sum, level) => sum + axis.counts[level], 0) < axis.total ? [...levels, -1] : levels;
}

function ticksOfLevels(axis, levels) {
  return { tickvals: [...levels.keys()], ticktext: levels.map((level) => axis.labels[level] ?? "(others)"), tickfont: { size: 10 }, ticklabeloverflow: "allow", showgrid: false };
}

// Where values go on an axis, given the ones that must be seen there.
function scaleOf(axis, wanted, step) {
  const layout = plainAxis(axis.title);
  let at = (value) => value;
  let jitter;
  if (axis.kind === "level") {
    const levels = levelsToShow(axis, wanted);
    at = (level) => (levels.includes(level) ? levels.indexOf(level) : levels.length - 1);
    jitter = scattered(axis.sample.length, step);
    Object.assign(layout, ticksOfLevels(axis, levels), { range: [-0.6, levels.length - 0.4] });
  } else if (axis.kind === "date") {
    at = (seconds) => new Date(seconds * 1000).toJSON();
    layout.type = "date";
  } else if (axis.kind === "clock") {
    const tickvals = Array.from({ length: 19 }, (_, number) => 4 * number - 24);
    Object.assign(layout, { tickvals, ticktext: tickvals.map((hour) => `${(hour + 24) % 24}:00`) });
  } else {
    const values = [...axis.sample, ...wanted].filter((value) => value !== null).sort((a, b) => a - b);
    if (values[0] > 0 && values.at(-1) > 30 * values[values.length >> 1]) {
      const decades = Math.log10(values.at(-1) / values[0]);
      Object.assign(layout, { type: "log", dtick: Math.ceil(decades / 5) });
      layout.title.text += " (log scale)";
    }
    Object.assign(layout, { exponentformat: "SI", minexponent: 6 });
  }
  const place = (value) => (value === null ? null : at(value));
  return { layout, place, sample: axis.sample.map((value, number) => (jitter ? at(value) + 0.6 * jitter[number] : place(value))) };
}

function levelBars(axis, place, expected) {
  const own = axis.listed[place];
  const levels = levelsToShow(axis, [own, expected]);
  const named = levels.reduce((sum, level) => sum + (axis.counts[level] ?? 0), 0);
  const counts = levels.map((level) => axis.counts[level] ?? axis.total - named);
  const color = levels.map((level) => (level === own ? colorOf(place) : GREY));
  const text = counts.map((count, number) => thousands(count) + (levels[number] === own ? " ← this row" : ""));
  const textfont = { color: color.map((each) => (each === GREY ? "#44505c" : each)) };
  const bars = { type: "bar", orientation: "h", x: counts, y: [...levels.keys()], marker: { color }, text, textfont };
  return {
    data: [{ ...bars, textposition: "outside", constraintext: "none", cliponaxis: false, hoverinfo: "skip" }],
    layout: {
      xaxis: { ...plainAxis(`rows by ${axis.title}`), range: [0, 1.7 * Math.max(...counts)], showticklabels: false, showgrid: false },
      yaxis: { ...plainAxis(""), ...ticksOfLevels(axis, levels), autorange: "reversed" },
    },
  };
}

function dots(clause, place) {
  const axis = data.axes[clause.axis];
  const own = axis.listed[place];
  const other = data.axes[clause.against];
  const isPair = Boolean(other) && other.listed[place] !== null;
  const odd = scaleOf(axis, [own, clause.expected], 0.618034);
  const strip = { layout: { visible: false, fixedrange: true, range: [-0.7, 0.7] }, place: () => 0, sample: scattered(axis.sample.length, 0.754878) };
  const base = isPair ? scaleOf(other, [other.listed[place]], 0.754878) : strip;
  const isUpright = isPair && other.kind !== "level"; // the names of levels fit best at the side
  const [x, y] = isUpright ? [base, odd] : [odd, base];
  const at = base.place(other?.listed[place]);

  function spots(values, style) {
    const [along, across] = [values.map(odd.place), values.map(() => at)];
    return { x: isUpright ? across : along, y: isUpright ? along : across, mode: "markers", hoverinfo: "skip", cliponaxis: false, ...style };
  }

  // The sample may hold this very row, which must not look like a second one.
  const twins = [...axis.sample.keys()].filter((each) => axis.sample[each] === own && (!isPair || other.sample[each] === other.listed[place]));
  if (twins.length === 1) odd.sample[twins[0]] = null;
  const size = axis.sample.length > 500 ? 4 : 5;
  const traces = [
    { x: x.sample, y: y.sample, mode: "markers", marker: { color: GREY, size, opacity: 0.5 }, hoverinfo: "skip" },
    spots([own, clause.expected], { mode: "lines", line: { color: colorOf(place), width: 1, dash: "dot" } }),
    spots([clause.expected], { meta: "expected", marker: { symbol: "diamond", size: 10, color: "white", line: { color: "#1c2733", width: 2 } } }),
    spots([own], { meta: "own", marker: { size: 12, color: colorOf(place), line: { color: "white", width: 1.5 } } }),
  ];
  return { data: traces, layout: { xaxis: x.layout, yaxis: y.layout } };
}

function drawOddCell(place, clause) {
  const hint = byId("odd-cell-hint");
  if (!clause) {
    hint.textContent = "It is odd as a whole, and in no one cell.";
    return draw("odd-cell", { data: [], layout: { xaxis: { visible: false }, yaxis: { visible: false } } });
  }
  const axis = data.axes[clause.axis];
  if (axis.kind === "level" && clause.against === null) {
    hint.textContent = "How many rows have each value.";
    return draw("odd-cell", levelBars(axis, place, clause.expected));
  }
  hint.textContent = [
    axis.listed[place] === null ? "This row has no value here." : "● is this row.",
    clause.expected === null ? "" : "◇ was expected.",
    "Grey: other rows.",
  ].join(" ");
  return draw("odd-cell", dots(clause, place));
}
