const data = JSON.parse(document.getElementById("data").textContent);

function draw(id, figure) {
  const look = {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#44505c" },
    margin: { l: 36, r: 10, t: 24, b: 36 },
    hovermode: "closest",
    showlegend: false,
    legend: { orientation: "h", y: 1.02, yanchor: "bottom" },
  };
  const config = { responsive: true, displayModeBar: false };
  return Plotly.react(id, figure.data, { ...look, ...figure.layout }, config);
}

const drawn = Promise.all(Object.entries(data.figures).map(([id, figure]) => draw(id, figure)));
