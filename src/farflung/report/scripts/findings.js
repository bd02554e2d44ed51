// The findings page: its controls, and its start.
const on = (id, type, listener) => byId(id).addEventListener(type, listener);

function filterList() {
  list.search.fixed("controls", currentFilter()).draw();
  move(0);
}

on("search", "input", filterList);
on("odd-in", "change", filterList);
on("show", "change", filterList);
on("download", "click", downloadMarks);
on("previous", "click", () => move(-1));
on("next", "click", () => move(1));
on("marking", "click", ({ target }) => target.matches("button") && marks.toggle(chosen, target.value));
on("remark", "input", ({ target }) => marks.set(chosen, { remark: target.value }));
on("clause", "change", drawPlots);
on("overview-kind", "change", () => overview.show(chosen));
on("reset", "click", () => overview.reset(chosen));
on("ranked", "click", ({ target }) => {
  const line = target.closest("tr[data-place]");
  if (!line) return;
  choose(Number(line.dataset.place));
  focusChosen();
  if (target.matches("button")) marks.toggle(chosen, target.value);
  else if (getSelection().isCollapsed && byId("chosen").offsetTop > byId("list").offsetTop) byId("chosen").scrollIntoView();
});
isForFingers.addEventListener("change", () => overview.reset(chosen));

marks.listeners.push(showMarks);
list.on("draw", () => paintLines(chosen));
list.on("page order", () => (byId("ranked").closest(".dt-layout-table").scrollTop = 0));

showChosen();
// The list is on the screen before the plots are drawn.
await new Promise((resume) => requestAnimationFrame(() => setTimeout(resume)));
performance.mark("list");
await drawPlots();
overview.listen(choose);
document.body.dataset.ready = "";
