// Follows page.js, in the same script.
if (data.kinds.length) {
  const areas = Object.entries(data.categories).map(([key, { name, colour }]) =>
    line(
      name,
      data.kinds.map((column) => column[key]),
      { width: 0, color: colour },
      { stackgroup: "kinds", fillcolor: colour },
    ),
  );
  Plotly.newPlot(
    "kinds",
    areas,
    {
      margin,
      font,
      legend,
      hovermode: "x",
      xaxis: axis("Event", { showgrid: false, range: [0, end * 1.01] }),
      yaxis: axis(`Live (${unit})`, { rangemode: "tozero" }),
    },
    config,
  );
}

if (data.flame.length) {
  const asText = (text) => text.replace(/[&<>]/g, (letter) => `&#${letter.charCodeAt(0)};`);
  const each = (get) => data.flame.map(get);
  const rows = Math.max(...each((box) => box.depth)) + 1;
  const flame = document.getElementById("flame");
  flame.style.height = `${rows * 24 + 8}px`;
  const icicle = {
    type: "icicle",
    ids: each((_, index) => `${index}`),
    parents: each((box) => (box.parent < 0 ? "" : `${box.parent}`)),
    labels: each((box) => asText(box.label)),
    values: each((box) => box.bytes),
    hovertext: each((box) => box.size),
    hoverinfo: "label+text",
    branchvalues: "total",
    tiling: { orientation: "v" },
    pathbar: { visible: false },
    leaf: { opacity: 1 },
    textposition: "middle center",
    textfont: { ...font, size: 12 },
    marker: { colors: each((box) => data.categories[box.category].colour) },
  };
  const layout = { margin: { l: 0, r: 0, t: 4, b: 4 }, uniformtext: { minsize: 9, mode: "hide" } };
  Plotly.newPlot(flame, [icicle], { ...layout, font }, config);
}
