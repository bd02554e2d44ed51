const lines = [...document.querySelectorAll("#ranked tbody tr")];
const detail = document.getElementById("detail");

function add(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

function showNeighbours(rank) {
  const row = data.rows[rank];
  const name = row.name === `row ${row.row}` ? `Row ${row.row}` : `${row.name} (row ${row.row})`;
  detail.querySelector("h2").textContent = `${name} beside its neighbours`;
  const table = detail.querySelector("table");
  const marking = (column) => (column < row.shares.length ? "marked" : "");
  table.replaceChildren();
  const head = table.createTHead().insertRow();
  add(head, "th", "Row");
  row.columns.forEach((name, column) => add(add(head, "th", name, marking(column)), "small", row.shares[column]));
  const body = table.createTBody();
  for (const [name, ...cells] of row.cells) {
    const line = body.insertRow();
    add(line, "th", name);
    cells.forEach((cell, column) => add(line, "td", cell, marking(column)));
  }
  table.parentElement.scrollLeft = 0;
  const shown = row.cells.length - 1;
  document.getElementById("left-out").textContent = [
    shown < row.n_peers ? `The nearest ${shown} of ${row.n_peers} neighbours are shown.` : "",
    row.n_hidden ? `Columns left out: ${row.n_hidden}.` : "",
    row.cells.flat().some((cell) => cell.endsWith("…")) ? "Long cells are cut short at “…”." : "",
  ].join(" ");
}

function select(rank) {
  lines.forEach((line, place) => line.setAttribute("aria-current", place === rank));
  showNeighbours(rank);
  const ring = { symbol: "circle-open", size: 17, color: "#1c2733", line: { width: 2 } };
  for (const [id, figure] of Object.entries(data.figures)) {
    const { x, y, yaxis } = figure.data.find((trace) => trace.meta === "outliers");
    const chosen = { x: [x[rank]], y: [y[rank]], yaxis, mode: "markers", marker: ring, hoverinfo: "skip" };
    draw(id, { data: [...figure.data, chosen], layout: document.getElementById(id).layout });
  }
}

function choose(rank) {
  select(rank);
  lines[rank].scrollIntoView({ block: "nearest" });
  detail.scrollIntoView({ block: "nearest" });
}

lines.forEach((line, rank) => {
  line.onclick = () => choose(rank);
  line.onkeydown = (event) => event.key === "Enter" && choose(rank);
});

drawn.then((plots) => {
  for (const plot of plots) {
    plot.on("plotly_click", ({ points: [point] }) => point.data.meta === "outliers" && choose(point.pointIndex));
  }
  select(0);
});
