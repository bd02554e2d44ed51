// What every page's scripts share. Users' text enters the page only through `add`, as text.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const DataTable = window.$.fn.dataTable;

function add(parent, tag, text = "", className = "") {
  const element = Object.assign(document.createElement(tag), { textContent: text });
  if (className) element.className = className;
  return parent.appendChild(element);
}

const thousands = new Intl.NumberFormat("en-US").format;
const counted = (count, one, many) => `${thousands(count)} ${count === 1 ? one : many}`;
