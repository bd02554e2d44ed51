// The marked rows as a CSV. Python says which cells need an apostrophe, and lends its rule for the remarks.
function defused(text) {
  const matches = (pattern) => new RegExp(pattern, "u").test(text);
  return matches(data.marks.formula) && !matches(data.marks.harmless) ? `'${text}` : text;
}

function marksAsCsv() {
  const guarded = data.marks.guarded.map((places) => new Set(places));
  const lines = [data.marks.header];
  marks.all.forEach(({ review, remark }, place) => {
    if (!review) return;
    const cells = data.columns.map(({ read }, column) => (guarded[column].has(place) ? "'" : "") + read[place]);
    lines.push([review, defused(remark), String(data.rows[place].row), ...cells]);
  });
  // Semicolons and tabs are quoted too, for spreadsheets that split at them.
  const quoted = (cell) => (/[",;\t\r\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell);
  return "\ufeff" + lines.map((line) => line.map(quoted).join(",") + "\r\n").join("");
}

function downloadMarks() {
  const href = URL.createObjectURL(new Blob([marksAsCsv()], { type: "text/csv;charset=utf-8" }));
  const stem = data.title.replace(/\.[^.]*$/, "").replace(/[^\p{L}\p{N}_-]+/gu, "-").slice(0, 80);
  Object.assign(document.createElement("a"), { href, download: `${stem}-reviewed.csv`.replace(/^-+/, "") }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
