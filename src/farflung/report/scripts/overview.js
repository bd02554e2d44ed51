// The map or the scores, with a ring around the chosen row.
const overview = {
  plot: byId("overview"),
  hints: {
    map: "Alike rows lie close, but a flat map can hide a gap. Large dots are the listed rows.",
    scores: "Bars are the scores of the table. Dots are the listed rows.",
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
    return draw(this.plot, { data: figure.data, layout: { ...figure.layout, shapes: [ring] } });
  },

  reset(place) {
    this.kind = null;
    return this.show(place);
  },

  listen(choose) {
    this.plot.on("plotly_click", ({ points: [point] }) => point.data.meta && choose(point.data.meta.first + point.pointIndex));
    this.plot.on("plotly_relayout", (change) => {
      if (Object.keys(change).some((key) => key.includes("axis.range"))) byId("reset").hidden = false;
    });
  },
};
