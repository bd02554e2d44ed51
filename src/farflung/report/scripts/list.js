// The list of rows. DataTables sorts, filters and pages it, and the cells are filled here.
const standsOut = (place) => place < data.standing_out;
const shownCell = (column, place) => column.shown[place] ?? column.read[place];
const isOdd = (place, column) => data.rows[place].why.some((clause) => clause.column === column);
const reasonsOf = (row) => (row.why.length ? row.why.map((clause) => clause.text) : ["no one column sets it apart"]);
const standsFor = (row) => `stands for ${counted(row.stands_for, "more row", "more rows")}`;

// The row's number is always there, since ids can repeat.
function addName(parent, id, row) {
  if (id) add(add(parent, "b"), "bdi", id);
  if (row) add(parent, id ? "small" : "b", `row ${row}`);
}

function fillMark(cell) {
  for (const [review, sign] of [["problem", "✗"], ["fine", "✓"]]) {
    Object.assign(add(cell, "button", sign, review), { value: review, title: review, ariaLabel: review, tabIndex: -1 });
  }
}

function fillWhy(cell, place) {
  const row = data.rows[place];
  for (const text of reasonsOf(row)) add(cell, "div", text);
  if (row.stands_for) add(cell, "small", standsFor(row));
  add(add(cell, "small", "", "remark"), "bdi");
}

function listColumns() {
  const byText = (column) => ({ type: "string-utf8", key: (place) => column.read[place] });
  const valueOf = (column, place) => (column.values ? column.values[place] : parseFloat(column.read[place])) ?? NaN;
  const byValue = (column) => ({ type: "num", key: (place) => (isNaN(valueOf(column, place)) ? "" : valueOf(column, place)) });
  const sorting = (column) => (column.has_values ? byValue(column) : byText(column));
  const own = data.columns.map((column, number) => ({
    name: column.name,
    className: column.is_number ? "cell number" : "cell",
    ...sorting(column),
    fill(cell, place) {
      add(cell, "bdi", shownCell(column, place));
      cell.classList.toggle("odd", isOdd(place, number));
    },
  }));
  const byRow = { type: "num", key: (place) => data.rows[place].row };
  // DataTables keeps the keys that it sorts by, but asks a named source each time.
  DataTable.ext.order.marks = () => marks.all.map(({ review }) => ["problem", "fine", ""].indexOf(review));
  return [
    { name: "Rank", className: "rank number", type: "num", key: (place) => place, fill: (cell, place) => cell.append(place + 1) },
    { name: "Mark", className: "mark", type: "num", key: () => 0, orderDataType: "marks", fill: fillMark },
    {
      name: "Row",
      className: "name",
      ...(data.id === null ? byRow : sorting(data.columns[data.id])),
      fill: (cell, place) => addName(cell, data.rows[place].id, data.rows[place].row),
    },
    { name: "Score", className: "score number", type: "num", key: (place) => -place, fill: (cell, place) => cell.append(data.rows[place].score) },
    { name: "Why", className: "why", type: "string-utf8", key: (place) => reasonsOf(data.rows[place])[0], fill: fillWhy },
    ...own.filter((_, number) => number !== data.id),
  ];
}

const searchable = [];
function textOf(place) {
  const row = data.rows[place];
  const cells = () => data.columns.flatMap((column) => [column.read[place], shownCell(column, place)]);
  searchable[place] ??= [`row ${row.row}`, ...cells(), ...reasonsOf(row)].join("\n").toLowerCase();
  return `${searchable[place]}\n${marks.all[place].remark.toLowerCase()}`;
}

function currentFilter() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const [column, show] = [byId("odd-in").value, byId("show").value];
  const isShown = (place) => (show === "standing" ? standsOut(place) : (marks.all[place].review || "open") === show);
  return (_, { place }) =>
    (!show || isShown(place)) && (!column || isOdd(place, Number(column))) && words.every((word) => textOf(place).includes(word));
}

function offerColumns() {
  const counts = new Map();
  for (const row of data.rows) {
    for (const column of new Set(row.why.map((clause) => clause.column))) counts.set(column, (counts.get(column) ?? 0) + 1);
  }
  for (const [column, count] of [...counts].sort((a, b) => b[1] - a[1])) {
    add(byId("odd-in"), "option", `\u2068${data.columns[column].name}\u2069 (${thousands(count)})`).value = column;
  }
}

function makeList() {
  const columns = listColumns();
  const head = byId("ranked").createTHead().insertRow();
  for (const { name } of columns) add(add(head, "th"), "bdi", name);
  offerColumns();
  return new DataTable("#ranked", {
    data: data.rows.map((_, place) => ({ place })),
    columns: columns.map(({ name, key, fill, ...options }) => ({
      ...options,
      data: "place",
      searchable: false,
      orderSequence: ["asc", "desc"],
      render: (place, purpose) => (purpose === "display" ? "" : key(place)), // display text would be read as HTML
      createdCell: fill,
    })),
    createdRow(line, { place }) {
      line.dataset.place = place;
      line.classList.toggle("stands-out", standsOut(place));
    },
    pageLength: Math.max(10, Math.min(50, Math.floor(4000 / columns.length))),
    autoWidth: false,
    orderClasses: false,
    layout: { topStart: null, topEnd: null, bottomStart: "info", bottomEnd: { paging: { firstLast: false, buttons: 7 } } },
    language: { info: "_START_ to _END_ of _TOTAL_", infoEmpty: "0", infoFiltered: "(of _MAX_ listed)", zeroRecords: "No listed row matches." },
  });
}

const list = makeList();
const placesInList = () => list.rows({ search: "applied", order: "applied" }).indexes().toArray();
const lineOf = (place) => byId("ranked").querySelector(`tr[data-place="${place}"]`);

function turnTo(place) {
  const page = Math.floor(placesInList().indexOf(place) / list.page.len());
  if (page >= 0 && page !== list.page()) list.page(page).draw("page");
}

function showPressed(parent, place) {
  for (const button of parent.querySelectorAll("button")) button.ariaPressed = button.value === marks.all[place].review;
}

// Only the chosen line takes Tab, so that Tab leaves the list at once.
function paintLines(chosen) {
  const lines = [...byId("ranked").querySelectorAll("tr[data-place]")];
  const stop = lineOf(chosen) ?? lines[0];
  for (const line of lines) {
    const place = Number(line.dataset.place);
    line.ariaCurrent = place === chosen;
    line.tabIndex = line === stop ? 0 : -1;
    line.querySelector(".remark bdi").textContent = marks.all[place].remark;
    showPressed(line, place);
  }
}
