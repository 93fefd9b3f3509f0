const { period, x, spans, series } = JSON.parse(document.getElementById("chart-data").textContent);
const COLOURS = ["#5e64e0", "#2a9d9a", "#e09f3e", "#c8588b", "#5aa9e6", "#7fa650", "#9b72cf", "#9aa0aa"];
const DAY = 86400000;

function ticks() {
  if (period === "month") return { tickformat: "%b %Y", dtick: x.length < 7 ? "M1" : null };
  if (period === "week") return { tickformat: "%b %-d", tick0: x[0], dtick: 7 * DAY * Math.ceil(x.length / 7) };
  return { tickformat: "%b %-d", dtick: x.length < 10 ? DAY : null };
}

function draw() {
  const page = getComputedStyle(document.body);
  const line = page.getPropertyValue("--line");
  const traces = series.map(({ name, y, tone }, index) => ({
    type: "bar",
    name,
    x,
    y,
    marker: { color: tone ? page.getPropertyValue(`--${tone}`) : COLOURS[index] },
    hovertemplate: "%{y:,.4~f}",
  }));
  return Plotly.react(
    "chart",
    traces,
    {
      barmode: "stack",
      hovermode: "x unified",
      // On a phone there is no room to repeat the key of the capacity picture.
      showlegend: innerWidth > 760 || !document.querySelector(".terms"),
      margin: { l: 50, r: 16, t: 10, b: 36 },
      font: { family: page.fontFamily, size: 12, color: page.getPropertyValue("--quiet") },
      hoverlabel: { bgcolor: page.getPropertyValue("--panel"), bordercolor: line },
      legend: { orientation: "h", y: 1.02, yanchor: "bottom", traceorder: "normal" },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      xaxis: { type: "date", fixedrange: true, ...ticks() },
      yaxis: { fixedrange: true, gridcolor: line, zerolinecolor: line, exponentformat: "none", automargin: true },
    },
    { displayModeBar: false, responsive: true },
  );
}

// A click reports the whole stack, so the part under the pointer is found by its height.
function showJobs({ points: [{ pointIndex, yaxis }], event }) {
  let height = yaxis.p2l(event.clientY - event.target.getBoundingClientRect().top);
  const part = series.find(({ y }, index) => chart.data[index].visible !== "legendonly" && (height -= y[pointIndex]) <= 0);
  if (!part?.href) return;
  const address = new URL(part.href, location);
  address.searchParams.set("from", spans[pointIndex][0]);
  address.searchParams.set("to", spans[pointIndex][1]);
  location.assign(address);
}

const chart = await draw();
chart.on("plotly_click", showJobs);
document.addEventListener("themechange", draw);
