// A card's charts. Spans without a reading are gaps in the line, never zeros.

let plots = [];

function draw() {
  // A refresh has replaced the old charts' elements, but Plotly still listens for them.
  for (const plot of plots) if (!plot.isConnected) Plotly.purge(plot);
  plots = [];
  const page = getComputedStyle(document.body);
  const colour = (name) => page.getPropertyValue(name);
  for (const { measure, unit, top, x, y } of JSON.parse(document.getElementById("chart-data").textContent)) {
    const plot = document.getElementById(`chart-${measure}`);
    if (!plot) continue;
    plots.push(plot);
    // A reading between two gaps has no line to be seen on.
    const isAlone = (index) => (y[index - 1] ?? null) === null && (y[index + 1] ?? null) === null;
    const trace = {
      x,
      y,
      mode: "lines+markers",
      line: { color: colour("--accent"), width: 1.5 },
      marker: { size: y.map((_, index) => (isAlone(index) ? 5 : 0)), line: { width: 0 }, opacity: 1 },
      cliponaxis: false,
      hovertemplate: `%{x|%b %-d, %H:%M}: %{y}${unit}<extra></extra>`,
    };
    Plotly.react(
      plot,
      [trace],
      {
        hovermode: "x",
        margin: { l: 36, r: 14, t: 8, b: 36 },
        font: { family: page.fontFamily, size: 11, color: colour("--quiet") },
        hoverlabel: { bgcolor: colour("--panel"), bordercolor: colour("--line"), font: { color: colour("--text") } },
        paper_bgcolor: "transparent",
        plot_bgcolor: "transparent",
        xaxis: { fixedrange: true, showgrid: false, nticks: 5, tickangle: 0, hoverformat: " ", ...ticksFor(x) },
        yaxis: { fixedrange: true, nticks: 4, gridcolor: colour("--line"), zeroline: false, range: [0, (top || Math.max(1, ...y)) * 1.05] },
      },
      { displayModeBar: false, responsive: true },
    );
  }
}

// Left to itself, Plotly labels a lone point in fractions of a second.
const ticksFor = (x) => (x.length < 5 ? { tickvals: x, tickformat: "%H:%M<br>%b %-d" } : { range: [x[0], x.at(-1)] });

draw();
document.addEventListener("themechange", draw);
document.addEventListener("htmx:afterSettle", draw);
