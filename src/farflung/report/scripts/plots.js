// Drawing a plotly figure in the page's style.
const isForFingers = matchMedia("(pointer: coarse), (max-width: 600px)");

function draw(id, figure) {
  // Plotly is slow to start, so it lies in the page as text until it is needed.
  if (!window.Plotly) add(document.head, "script", document.querySelector('script[type="text/plain"]').textContent);
  const look = {
    font: { family: getComputedStyle(document.body).fontFamily, size: 11, color: "#44505c" },
    margin: { l: 30, r: 10, t: 16, b: 30 },
    hovermode: "closest",
    showlegend: false,
    legend: { orientation: "h", y: 1.02, yanchor: "bottom" },
    dragmode: isForFingers.matches ? false : "zoom", // a swipe must scroll the page
  };
  const config = { responsive: true, displayModeBar: false, showTips: false, doubleClick: "reset" };
  // Plotly writes the zoom into the layout that it is given.
  return Plotly.react(id, figure.data, { ...look, ...structuredClone(figure.layout) }, config);
}
