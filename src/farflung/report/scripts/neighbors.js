// The chosen row beside the rows most like it, and all of its cells in full.

// Unseen digits after each number bring a column's decimal points into line.
function alignDecimals(cells) {
  const tails = cells.map((cell) => /^-?[\d,]+(\.\d+)?$/.exec(cell.textContent)).map((match) => match && (match[1] ?? ""));
  const longest = tails.reduce((most, tail) => (tail?.length > most.length ? tail : most), "");
  cells.forEach((cell, number) => tails[number] !== null && (cell.dataset.unseen = longest.slice(tails[number].length)));
}

function showNeighbors(place) {
  const row = data.rows[place];
  const { ids, rows, with_cells: withCells } = data.neighbors;
  const odd = new Set(row.why.map((clause) => clause.column));
  const order = [...new Set([...odd, ...data.columns.keys()])].filter((column) => column !== data.id || odd.has(column));
  const table = byId("neighbors");
  table.className = standsOut(place) ? "stands-out" : "";
  table.replaceChildren();

  function fill(line, tag, textOf) {
    for (const number of order) {
      const column = data.columns[number];
      const kinds = [column.is_number && "number", odd.has(number) && "odd"];
      add(add(line, tag, "", kinds.filter(Boolean).join(" ")), "bdi", textOf(column));
    }
  }

  const head = table.createTHead().insertRow();
  add(head, "th", "Beside rows like it");
  fill(head, "th", (column) => column.name);
  const body = table.createTBody();
  const own = body.insertRow();
  addName(add(own, "th"), row.id, row.row);
  fill(own, "td", (column) => shownCell(column, place));
  for (const other of row.neighbors) {
    const line = body.insertRow();
    addName(add(line, "th"), ids[other], rows?.[other]);
    if (other < withCells) fill(line, "td", (column) => column.neighbors[other]);
  }
  order.forEach((number, at) => {
    if (data.columns[number].is_number) alignDecimals([...body.rows].flatMap((line) => line.cells[at + 1] ?? []));
  });
  byId("left-out").textContent = [
    row.neighbors.length < row.n_peers ? `The nearest ${row.neighbors.length} of ${thousands(row.n_peers)} are shown.` : "",
    row.neighbors.some((other) => other >= withCells) ? "This page holds only the names of those without cells." : "",
  ].join(" ");
}

// As `harmless` in Python, but for line breaks and tabs, which this view can show.
const spelledOut = (text) =>
  text.replace(/[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g, (sign) => `\\u${sign.charCodeAt(0).toString(16).padStart(4, "0")}`);

function showWholeRow(place) {
  const cells = byId("whole").querySelector("dl");
  cells.replaceChildren();
  for (const column of data.columns) {
    add(add(cells, "dt"), "bdi", column.name);
    add(add(cells, "dd"), "bdi", spelledOut(column.read[place]));
  }
}
