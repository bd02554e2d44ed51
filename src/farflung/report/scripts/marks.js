// Each row's mark and remark, kept in the browser's storage. A row goes by its place in the list.
const marks = {
  all: data.rows.map(() => ({ review: "", remark: "" })),
  areKept: true,
  listeners: [],

  keyOf: (place) => `farflung:${data.marks.keys[place]}`,

  // Storage may be full, or forbidden, as in some notebooks.
  withStorage(action) {
    try {
      action(localStorage);
    } catch {
      this.areKept = false;
    }
  },

  load() {
    this.withStorage((storage) => {
      this.all = this.all.map((_, place) => ({ review: "", remark: "", ...JSON.parse(storage.getItem(this.keyOf(place))) }));
    });
  },

  set(place, change) {
    const mark = Object.assign(this.all[place], change);
    this.withStorage((storage) =>
      mark.review || mark.remark ? storage.setItem(this.keyOf(place), JSON.stringify(mark)) : storage.removeItem(this.keyOf(place)),
    );
    this.changed();
  },

  toggle(place, review) {
    this.set(place, { review: this.all[place].review === review ? "" : review });
  },

  changed() {
    for (const listener of this.listeners) listener();
  },

  tally() {
    const count = (review) => this.all.filter((mark) => mark.review === review).length;
    const loose = this.all.filter((mark) => mark.remark && !mark.review).length;
    return [
      `${counted(count("problem"), "problem", "problems")}, ${thousands(count("fine"))} fine, ${thousands(count(""))} not marked.`,
      loose ? `${counted(loose, "remark needs", "remarks need")} a mark to be downloaded.` : "",
      this.areKept ? "" : "This browser does not keep marks here: download them before you leave.",
    ].join(" ");
  },
};

marks.load();
addEventListener("storage", () => {
  marks.load(); // from another tab
  marks.changed();
});
