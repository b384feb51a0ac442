"use strict";
// Plotly reads names as markup, so those from the trace never reach it unescaped.
const data = JSON.parse(document.getElementById("data").textContent);
const step = data.eventsPerColumn;
const events = data.columns.map(([event]) => event - (event % step));
const [mostLive, leastLive, held] = [1, 2, 3].map((i) => data.columns.map((column) => column[i]));
const end = Math.max((events.at(-1) ?? 0) + step, data.failure?.event ?? 0);

const largest = Math.max(1, data.spanBytes, data.roomBytes ?? 0, ...held, ...data.originalHeld);
const power = Math.min(4, Math.floor(Math.log2(largest) / 10));
const unit = ["B", "KiB", "MiB", "GiB", "TiB"][power];
const scaled = (bytes) => bytes / 1024 ** power;

function line(name, series, style, more = {}) {
  return {
    name,
    x: [...events, end],
    y: [...series, series.at(-1) ?? 0].map(scaled),
    mode: "lines",
    line: { shape: "hv", width: 1.6, ...style },
    hovertemplate: `${name}: %{y:.2f} ${unit}<extra></extra>`,
    ...more,
  };
}

function memoryLines() {
  const blue = "#2a6fbb";
  const area = { fill: "tozeroy", fillcolor: "#2a6fbb24" };
  const silent = { showlegend: false, hoverinfo: "skip", hovertemplate: "" };
  const lines = [
    line("Least live", leastLive, { width: 0 }, { ...area, ...silent }),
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

const cells = Uint8Array.from(atob(data.cells), (letter) => letter.charCodeAt(0));
// Which column each stripe of the map shows. Requests that failed have none of their own.
const stripes = [];
events.forEach((event, column) => {
  while (stripes.length < event / step) stripes.push(Math.max(0, column - 1));
  stripes.push(column);
});
const cellAt = (row, stripe) => cells[row * events.length + stripes[stripe]];

// An image, because Plotly takes seconds to draw a heat map of this size.
function addressMap() {
  const canvas = Object.assign(document.createElement("canvas"), {
    width: stripes.length,
    height: data.rows,
  });
  const palette = ["#ffffff", ...data.colours].map((colour) => [
    ...colour.match(/\w\w/g).map((digits) => parseInt(digits, 16)),
    255,
  ]);
  const image = new ImageData(canvas.width, canvas.height);
  for (let row = 0, at = 0; row < data.rows; row++) {
    for (let stripe = 0; stripe < stripes.length; stripe++, at += 4) {
      image.data.set(palette[cellAt(row, stripe)], at);
    }
  }
  canvas.getContext("2d").putImageData(image, 0, 0);
  const rowHeight = scaled(Math.max(1, data.spanBytes)) / data.rows;
  return {
    type: "image",
    yaxis: "y2",
    source: canvas.toDataURL(),
    x0: step / 2,
    dx: step,
    y0: rowHeight / 2,
    dy: rowHeight,
    hoverinfo: "none",
  };
}

const axis = (text, more) => ({ title: { text }, gridcolor: "#e4e7ec", zeroline: false, ...more });
const font = { family: "system-ui, sans-serif", color: "#1c2330" };
const config = { responsive: true, displayModeBar: false };
const legend = { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" };
const margin = { l: 60, r: 8, t: 30, b: 44 };
const chart = document.getElementById("chart");
Plotly.newPlot(
  chart,
  [...memoryLines(), ...(events.length ? [addressMap()] : [])],
  {
    margin,
    font,
    legend,
    hovermode: "x",
    xaxis: axis("Event", { anchor: "y2", showgrid: false, range: [0, end * 1.01] }),
    yaxis: axis(`Memory (${unit})`, { domain: [0.56, 1], rangemode: "tozero" }),
    yaxis2: axis(`Address (${unit})`, {
      domain: [0, 0.52],
      range: [0, scaled(Math.max(1, data.spanBytes))],
      scaleanchor: false,
      showgrid: false,
    }),
  },
  config,
).then(() => {
  chart.on("plotly_hover", ({ points }) => {
    const cell = points.find((point) => point.data.type === "image");
    if (!cell) return;
    const holder = data.names[cellAt(...cell.pointNumber) - 1];
    document.getElementById("pointed").textContent = holder ?? "free";
  });
});
