// The map or the scores, with a ring around the chosen row.
const MANY_DOTS = 500;

// Thousands of dots are slow to draw, so of those that would lie on each other at this zoom, only the first is drawn.
function thinned(trace, { xaxis, yaxis, yaxis2 }) {
  if (trace.type === "bar" || trace.x.length <= MANY_DOTS) return { ...trace };
  const steps = 300 / trace.marker.size;
  const along = ({ range: [low, high] }, value) => (value - low) / (high - low);
  const taken = new Set();
  const x = trace.x.map((value, number) => {
    const shares = [along(xaxis, value), trace.yaxis ? 0.3 * along(yaxis2, trace.y[number]) : along(yaxis, trace.y[number])];
    const spot = shares.map((share) => Math.floor(share * steps)).join();
    return shares.some((share) => share < 0 || share > 1) || taken.has(spot) ? null : taken.add(spot) && value;
  });
  return { ...trace, x };
}

const overview = {
  plot: byId("overview"),
  hints: {
    map: "Large dots are listed rows. Rows that look close may not be.",
    scores: "Bars are all rows, and dots the listed ones.",
  },

  async show(place) {
    const kind = byId("overview-kind").value;
    const figure = data.figures[kind];
    const listed = figure.data.filter((trace) => trace.meta);
    const trace = listed.find((trace) => trace.meta.first <= place);
    const [x, y] = [trace.x[place - trace.meta.first], trace.y[place - trace.meta.first]];
    const ring = { type: "circle", name: "ring", yref: trace.yaxis ?? "y", xanchor: x, yanchor: y, line: { color: "#1f62b0", width: 2.5 } };
    Object.assign(ring, { xsizemode: "pixel", ysizemode: "pixel", x0: -9, x1: 9, y0: -9, y1: 9 });
    const holds = (axis, value) => axis.range[0] < value && value < axis.range[1];
    const { xaxis, yaxis } = this.plot.layout ?? {};
    if (kind === this.kind && holds(xaxis, x) && (trace.yaxis || holds(yaxis, y))) {
      return Plotly.relayout(this.plot, { "shapes[0].xanchor": x, "shapes[0].yanchor": y });
    }
    this.kind = kind;
    for (const each of listed) each.text = data.labels.slice(each.meta.first, each.meta.first + each.x.length);
    byId("overview-hint").textContent = this.hints[kind];
    byId("reset").hidden = true;
    return draw(this.plot, { data: figure.data.map((each) => thinned(each, figure.layout)), layout: { ...figure.layout, shapes: [ring] } });
  },

  reset(place) {
    this.kind = null;
    return this.show(place);
  },

  listen(choose) {
    this.plot.on("plotly_click", ({ points: [point] }) => point.data.meta && choose(point.data.meta.first + point.pointIndex));
    this.plot.on("plotly_relayout", (change) => {
      if (!Object.keys(change).some((key) => /axis\.(auto)?range/.test(key))) return;
      byId("reset").hidden = false;
      Plotly.restyle(this.plot, { x: data.figures[this.kind].data.map((trace) => thinned(trace, this.plot.layout).x) });
    });
  },
};
