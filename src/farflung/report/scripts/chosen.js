// Which row is chosen, and the panel that shows it.
let chosen = 0;
let plotsTimer;

function showMarks() {
  paintLines(chosen);
  showPressed(byId("marking"), chosen);
  if (byId("remark").value !== marks.all[chosen].remark) byId("remark").value = marks.all[chosen].remark;
  byId("tally").textContent = marks.tally();
  byId("download").disabled = !marks.all.some((mark) => mark.review);
}

function drawPlots() {
  return Promise.all([drawOddCell(chosen, data.rows[chosen].why[byId("clause").selectedIndex]), overview.show(chosen)]);
}

function showChosen() {
  const row = data.rows[chosen];
  const heading = byId("chosen").querySelector("h2");
  heading.replaceChildren(`${chosen + 1}. `);
  addName(heading, row.id, row.row);
  add(heading, "small", standsOut(chosen) ? "really stands out" : "does not really stand out");
  byId("clause").replaceChildren();
  for (const text of reasonsOf(row)) add(byId("clause"), "option", text);
  showNeighbors(chosen);
  showWholeRow(chosen);
  showMarks();
}

function choose(place) {
  chosen = place;
  turnTo(place);
  showChosen();
  // The list alone scrolls, so that the plots stay where they are.
  const line = lineOf(place)?.getBoundingClientRect();
  const frame = byId("ranked").closest(".dt-layout-table");
  const { top } = frame.getBoundingClientRect();
  const head = byId("ranked").tHead.offsetHeight;
  if (line) frame.scrollTop += Math.min(Math.max(0, line.bottom - top - frame.clientHeight), line.top - top - head);
  clearTimeout(plotsTimer); // a held key must not wait for them
  plotsTimer = setTimeout(drawPlots, 40);
}

function move(step) {
  const places = placesInList();
  const at = places.indexOf(chosen);
  if (places.length) choose(places[at < 0 ? 0 : Math.max(0, Math.min(places.length - 1, at + step))]);
}

const focusChosen = () => lineOf(chosen)?.focus({ preventScroll: true });
