// The keyboard. A key that is not named here, or that comes with Ctrl, Alt or Cmd, is left to the browser.
function moveAndFocus(step) {
  move(step);
  focusChosen();
}

const LETTERS = {
  j: () => moveAndFocus(1),
  k: () => moveAndFocus(-1),
  p: () => marks.set(chosen, { review: "problem" }),
  f: () => marks.set(chosen, { review: "fine" }),
  u: () => marks.set(chosen, { review: "" }),
  r: () => byId("remark").focus(),
  "/": () => byId("search").focus(),
};
const IN_LIST = {
  ArrowDown: LETTERS.j,
  ArrowUp: LETTERS.k,
  Home: () => moveAndFocus(-Infinity),
  End: () => moveAndFocus(Infinity),
  Enter: () => moveAndFocus(0),
};
const IN_FIELD = { Enter: () => moveAndFocus(0), Escape: () => moveAndFocus(0) };

function actionFor({ target, key }) {
  if (target.matches("select")) return undefined;
  if (target.matches("input")) return IN_FIELD[key];
  const isOnPage = target === document.body && key.startsWith("Arrow") && !scrollY;
  return (isOnPage || target.closest("tr[data-place]") ? IN_LIST[key] : undefined) ?? LETTERS[key.toLowerCase()];
}

addEventListener("keydown", (event) => {
  const action = !(event.ctrlKey || event.metaKey || event.altKey || event.isComposing) && actionFor(event);
  if (!action) return;
  event.preventDefault();
  const line = event.target.closest("tr[data-place]");
  if (line && line !== lineOf(chosen)) choose(Number(line.dataset.place)); // Tab led to another page's first line
  action();
});
