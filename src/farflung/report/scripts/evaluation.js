// The evaluation page.
for (const [id, figure] of Object.entries(data.figures)) draw(id, figure);

const choice = byId("k");
const drawCurves = () => choice.value && draw("roc", data.roc[choice.value]);
choice.addEventListener("change", drawCurves);
// After Back, the browser puts the selector's value back late, and sends no change event.
addEventListener("pageshow", () => setTimeout(drawCurves));
drawCurves();

for (const table of document.querySelectorAll(".results")) {
  const columnDefs = [{ targets: ".measure", orderSequence: ["desc", "asc"] }];
  new DataTable(table, { paging: false, searching: false, info: false, autoWidth: false, order: [], columnDefs });
}
