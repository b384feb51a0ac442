"use strict";
// Names from the trace never reach Plotly, which would read them as markup.
const data = JSON.parse(document.getElementById("data").textContent);
const [events, mostLive, leastLive, held] = [0, 1, 2, 3].map((i) => data.columns.map((c) => c[i]));

const largest = Math.max(1, data.spanBytes, data.roomBytes ?? 0, ...held, ...data.originalHeld);
const power = Math.min(4, Math.floor(Math.log2(largest) / 10));
const unit = ["B", "KiB", "MiB", "GiB", "TiB"][power];
const scaled = (bytes) => bytes / 1024 ** power;

function line(name, series, style, more = {}) {
  return {
    name,
    x: events,
    y: series.map(scaled),
    mode: events.length > 1 ? "lines" : "markers",
    line: { shape: "hv", width: 1.6, ...style },
    hovertemplate: `${name}: %{y:.2f} ${unit}<extra></extra>`,
    ...more,
  };
}

function memoryLines() {
  const blue = "#2a6fbb";
  const area = { fill: "tozeroy", fillcolor: "#2a6fbb24" };
  const lines = [
    line("Least live", leastLive, { width: 0 }, { ...area, showlegend: false, hoverinfo: "skip", hovertemplate: "" }),
    line("Live", mostLive, { color: blue }, area),
    line("Held by snugfit", held, { color: "#117733" }),
  ];
  if (data.originalHeld.length) {
    lines.push(line("Held in the original run", data.originalHeld, { color: "#c77700" }));
  }
  if (data.roomBytes) {
    const room = events.map(() => data.roomBytes);
    lines.push(line("Room at the failure", room, { color: "#586174", dash: "dot", width: 1.2 }));
  }
  if (data.failure) {
    const { event, liveBytes, requestedBytes } = data.failure;
    lines.push({
      name: "Failed request",
      x: [event, event],
      y: [liveBytes, liveBytes + requestedBytes].map(scaled),
      mode: "lines+markers",
      line: { color: "#c4203a", width: 3 },
      marker: { symbol: "x", size: [0, 11], opacity: 1, line: { width: 0 } },
      hoverinfo: "skip",
    });
  }
  return lines;
}

function addressMap() {
  const cells = Uint8Array.from(atob(data.cells), (letter) => letter.charCodeAt(0));
  const colours = ["#ffffff", ...data.colours];
  const rowHeight = scaled(Math.max(1, data.spanBytes)) / data.rows;
  const width = events.length;
  return {
    type: "heatmap",
    yaxis: "y2",
    // One more x than columns makes them edges, so that a block starts where its line steps up.
    x: [...events, (events.at(-1) ?? 0) + 1],
    y0: rowHeight / 2,
    dy: rowHeight,
    z: Array.from({ length: data.rows }, (_, row) => cells.subarray(row * width, (row + 1) * width)),
    zmin: -0.5,
    zmax: colours.length - 0.5,
    colorscale: colours.flatMap((colour, i) => [i, i + 1].map((at) => [at / colours.length, colour])),
    showscale: false,
    hoverinfo: "none",
  };
}

const axis = (text, more) => ({ title: { text }, gridcolor: "#e4e7ec", zeroline: false, ...more });
const chart = document.getElementById("chart");
Plotly.newPlot(
  chart,
  [...memoryLines(), ...(events.length ? [addressMap()] : [])],
  {
    margin: { l: 60, r: 8, t: 30, b: 44 },
    font: { family: "system-ui, sans-serif", color: "#1c2330" },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    hovermode: "x",
    xaxis: axis("Event", { anchor: "y2", showgrid: false, tickformat: ",d" }),
    yaxis: axis(`Memory (${unit})`, { domain: [0.56, 1], rangemode: "tozero" }),
    yaxis2: axis(`Address (${unit})`, { domain: [0, 0.52], showgrid: false }),
  },
  { responsive: true, displayModeBar: false },
).then(() => {
  chart.on("plotly_hover", ({ points }) => {
    const cell = points.find((point) => point.data.type === "heatmap");
    if (cell) document.getElementById("pointed").textContent = data.names[cell.z - 1] ?? "free";
  });
});
