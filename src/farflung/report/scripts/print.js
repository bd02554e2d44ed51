// On paper: every row that passes the filters, in the list's order, with all of its cells.
function printRow(place) {
  const row = data.rows[place];
  const { review, remark } = marks.all[place];
  const block = add(byId("printed"), "article", "", standsOut(place) ? "stands-out" : "");
  const heading = add(block, "h2");
  add(heading, "span", `${place + 1}.`, "rank");
  if (row.id) add(heading, "bdi", row.id);
  add(heading, "span", `row ${row.row}`);
  add(heading, "span", `${standsOut(place) ? "really stands out, " : ""}score ${row.score}`, "score");
  for (const text of reasonsOf(row)) add(block, "div", text);
  if (row.stands_for) add(block, "small", standsFor(row));
  if (review || remark) add(add(block, "div", `${review ? `Marked: ${review}.` : "Remark:"} `, "remark"), "bdi", remark);
  const cells = add(block, "div", "", "cells");
  for (const column of data.columns) {
    const cell = add(cells, "span");
    add(cell, "bdi", column.name);
    add(cell, "bdi", (column.is_number ? shownCell(column, place) : spelledOut(column.read[place])) || "–");
  }
}

addEventListener("beforeprint", () => {
  const places = placesInList();
  byId("printed").replaceChildren();
  if (places.length < data.rows.length) {
    add(byId("printed"), "p", `Filtered to ${thousands(places.length)} of the ${thousands(data.rows.length)} listed rows.`);
  }
  places.forEach(printRow);
});
addEventListener("afterprint", () => byId("printed").replaceChildren());
