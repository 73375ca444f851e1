// The charts. All share one range of steps, and are drawn when they come into view.
(function () {
  const curves = runs.flatMap((run, index) => run.series.map((series) => ({ ...series, run, index })));
  if (!curves.length) return;
  const COLOURS = ["#3f7de8", "#e8742c", "#22a06b", "#d8458f", "#9168e0", "#b59410", "#1ba3b8", "#8b8b96"];
  const rank = (name) => (runs.some((run) => run.best?.name === name) ? 0 : name.startsWith("val/") ? 1 : name.startsWith("perf/") ? 3 : 2);
  const groups = curves.map((curve) => curve.name.split("/")[0]), place = (name) => groups.indexOf(name.split("/")[0]);
  curves.sort((a, b) => rank(a.name) - rank(b.name) || place(a.name) - place(b.name));
  const lastStep = Math.max(1, ...curves.map((curve) => curve.steps.at(-1)));
  const touch = matchMedia("(pointer: coarse)").matches;
  let charts = [];

  /** A centred mean, which unlike a running one does not lag. A few points, such as validations, stay as they are. */
  function smoothed(values) {
    const reach = Math.floor((values.length * (byId("smoothing").value / 10) ** 2) / 25);
    return values.map((_, at) => {
      const half = Math.min(reach, at), part = values.slice(at - half, at + half + 1);
      return part.reduce((sum, value) => sum + value) / part.length;
    });
  }

  function zoom() {
    const [from, to] = [byId("from").valueAsNumber, byId("to").valueAsNumber];
    if (Number.isNaN(from) && Number.isNaN(to)) return null;
    const range = [from || 0, Number.isNaN(to) ? lastStep : to];
    return range[0] < range[1] ? range : null;
  }

  function draw(chart) {
    const style = getComputedStyle(document.documentElement), colour = (name) => style.getPropertyValue(name).trim();
    const range = zoom(), traces = [], shapes = [];
    for (const { curve, tint } of chart.lines.filter((line) => line.shown)) {
      // Only what is in view is given to the chart, so that its vertical axis fits the zoom.
      const inView = (step, at, all) => !range || ((all[at + 1] ?? step) >= range[0] && (all[at - 1] ?? step) <= range[1]);
      const keep = curve.steps.map(inView), cut = (values) => values.filter((_, at) => keep[at]);
      const x = cut(curve.steps), pale = { mode: "lines", opacity: 0.3, hoverinfo: "skip", line: { color: tint, width: 1 } };
      if (curve.low) {
        const high = cut(curve.high);
        traces.push({ ...pale, x: x.flatMap((step) => [step, step]), y: cut(curve.low).flatMap((low, at) => [low, high[at]]) });
      } else traces.push({ ...pale, x, y: cut(curve.mean) });
      traces.push({
        x, y: cut(smoothed(curve.mean)), mode: x.length > 40 ? "lines" : "lines+markers",
        line: { color: tint, width: 2 }, marker: { size: 5 }, hovertemplate: "%{y:.5~g}<extra></extra>",
      });
      const best = curve.run.best, mark = runs.length > 1 ? tint : colour("--faint");
      const upright = (step, line) => shapes.push({ type: "line", yref: "paper", y0: 0, y1: 1, x0: step, x1: step, layer: "below", line });
      for (const step of curve.run.restarts) upright(step, { color: mark, width: 1, dash: "dot" });
      if (best?.name === curve.name && (!range || (best.step >= range[0] && best.step <= range[1]))) {
        const marker = { symbol: "star", size: 15, color: "#f0b429", line: { color: tint, width: 1 } };
        traces.push({ x: [best.step], y: [best.value], mode: "markers", marker, cliponaxis: false, hoverinfo: "skip" });
      }
    }
    const axis = { gridcolor: colour("--line"), zeroline: false, exponentformat: "SI" };
    const positive = chart.lines.some(({ curve }) => curve.mean.some((value) => value > 0));
    const layout = {
      margin: { l: 52, r: 16, t: 10, b: 28 }, paper_bgcolor: "transparent", plot_bgcolor: "transparent", showlegend: false,
      font: { color: colour("--faint"), family: "system-ui, sans-serif", size: 12 }, shapes, hovermode: "x",
      dragmode: touch ? false : "zoom", // On a phone, a drag has to scroll the page.
      xaxis: { ...axis, hoverformat: ",d", range: range ? [...range] : [-0.02 * lastStep, 1.02 * lastStep] },
      yaxis: { ...axis, exponentformat: "e", fixedrange: true, type: byId("log").checked && positive ? "log" : "linear" },
    };
    const first = !chart.drawn;
    chart.drawn = true;
    Plotly.react(chart.area, traces, layout, { displayModeBar: false, responsive: true, doubleClick: "autosize", showTips: false });
    if (first) chart.area.on("plotly_relayout", (change) => {
      if (change["xaxis.autorange"]) setZoom("", "");
      else if ("xaxis.range[0]" in change) setZoom(Math.max(Math.floor(change["xaxis.range[0]"]), 0), Math.ceil(change["xaxis.range[1]"]));
    });
  }

  const redraw = () => charts.filter((chart) => chart.drawn).forEach(draw);
  function setZoom(from, to) {
    [byId("from").value, byId("to").value] = [from, to];
    redraw();
  }
  const watcher = new IntersectionObserver((seen) => {
    for (const { target } of seen.filter((each) => each.isIntersecting)) {
      watcher.unobserve(target);
      draw(charts.find((chart) => chart.area === target));
    }
  }, { rootMargin: "600px" });

  function build() {
    watcher.disconnect();
    for (const chart of charts) Plotly.purge(chart.area);
    const grouped = (name) => (byId("grouped").checked && /^(?!perf\/).+\//.test(name) ? name.replace(/[^/]*$/, "") : name);
    const titles = [...new Set(curves.map((curve) => grouped(curve.name)))];
    charts = titles.map((title) => {
      const own = curves.filter((curve) => grouped(curve.name) === title);
      const lines = own.map((curve, at) => ({ curve, shown: true, tint: COLOURS[(curve.name === title ? curve.index : at) % COLOURS.length] }));
      const values = own.map((curve) => `${curve.mean[0]} to ${curve.mean.at(-1)}`).join("; ");
      const chart = { lines, area: element("div", { class: "chart", role: "img", "aria-label": `${title}: from ${values}` }) };
      const keys = lines.length < 2 && runs.length < 2 ? [] : lines.map((line) => {
        const words = [runs.length > 1 && line.curve.run.name, line.curve.name.slice(title.length)].filter(Boolean).join(" · ");
        const key = element("button", { type: "button", "aria-pressed": true }, element("i", { style: `background: ${line.tint}` }), words);
        key.addEventListener("click", () => {
          key.setAttribute("aria-pressed", (line.shown = !line.shown));
          draw(chart);
        });
        return key;
      });
      chart.card = element("section", { class: "card" }, element("h3", {}, title), chart.area, element("div", { class: "legend" }, ...keys));
      return chart;
    });
    byId("charts").replaceChildren(...charts.map((chart) => chart.card));
    charts.forEach((chart, at) => (at < 24 ? draw(chart) : watcher.observe(chart.area)));
  }

  byId("curves").hidden = false;
  for (const id of ["smoothing", "log", "from", "to"]) byId(id).addEventListener("change", redraw);
  byId("grouped").addEventListener("change", build);
  byId("reset").addEventListener("click", () => setZoom("", ""));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
  build();
})();
