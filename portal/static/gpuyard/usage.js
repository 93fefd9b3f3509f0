const { days, series } = JSON.parse(document.getElementById("chart-data").textContent);
const COLOURS = ["#5e64e0", "#2a9d9a", "#e09f3e", "#c8588b", "#5aa9e6", "#7fa650", "#9b72cf", "#9aa0aa"];

function draw() {
  const page = getComputedStyle(document.body);
  const line = page.getPropertyValue("--line");
  const traces = series.map(({ name, y }, index) => ({
    type: "bar",
    name,
    x: days,
    y,
    marker: { color: COLOURS[index] },
    hovertemplate: "%{y:,.4~f}",
  }));
  Plotly.react(
    "chart",
    traces,
    {
      barmode: "stack",
      hovermode: "x unified",
      showlegend: true,
      margin: { l: 50, r: 16, t: 10, b: 36 },
      font: { family: page.fontFamily, size: 12, color: page.getPropertyValue("--quiet") },
      hoverlabel: { bgcolor: page.getPropertyValue("--panel"), bordercolor: line },
      legend: { orientation: "h", y: 1.02, yanchor: "bottom", traceorder: "normal" },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      xaxis: { fixedrange: true, tickformat: "%b %-d", dtick: days.length < 10 ? 86400000 : null },
      yaxis: { fixedrange: true, gridcolor: line, zerolinecolor: line, exponentformat: "none", automargin: true },
    },
    { displayModeBar: false, responsive: true },
  );
}

draw();
document.addEventListener("themechange", draw);
