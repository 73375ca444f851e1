// The charts and their controls. All share one range of steps.

/** The steps that are typed or dragged, or null for all. Without a last one, it is infinite, and the chart follows the run. */
function zoomRange() {
  const [from, to] = ["from", "to"].map((id) => parseFloat(choices.controls[id]));
  const range = [Math.max(from || 0, 0), Number.isNaN(to) ? Infinity : to];
  return range[0] < range[1] && (range[0] || range[1] < Infinity) ? range : null;
}

(function () {
  const controls = ["smoothing", "log", "grouped", "from", "to"].map(byId);
  const property = (control) => (control.type === "checkbox" ? "checked" : "value");
  const readControls = () => choose({ controls: Object.fromEntries(controls.map((each) => [each.id, each[property(each)]])) });
  for (const control of controls) {
    control[property(control)] = choices.controls[control.id] ??= control[property(control)];
    control.addEventListener(control.type === "range" ? "input" : "change", readControls);
  }

  const lastStep = () => Math.max(1, ...shownRuns().map((run) => run.step));
  function visibleRange() {
    const firsts = shownRuns().flatMap((run) => run.curves.map((curve) => curve.points[0]?.first ?? Infinity));
    const first = firsts.reduce((a, b) => Math.min(a, b), lastStep()); // A fine-tuned model may begin at step two million.
    const [from, to] = zoomRange() ?? [first > lastStep() / 2 && first < lastStep() ? first : 0, Infinity];
    return [from, to < Infinity ? to : Math.max(lastStep(), from + 1)];
  }
  function onZoom(range) {
    const [from, to] = range ? [Math.max(Math.floor(range[0]), 0), Math.ceil(range[1])] : [0, Infinity];
    [byId("from").value, byId("to").value] = [from || "", to > lastStep() ? "" : to];
    readControls();
  }
  let focus = null;
  function onScale(factor) {
    const [from, to] = visibleRange(), width = Math.max((to - from) * factor, 4);
    const centre = focus !== null && focus >= from && focus <= to ? focus : (from + to) / 2;
    const start = Math.max(Math.min(centre - width / 2, lastStep() - width), 0);
    onZoom([start, start + width >= lastStep() ? Infinity : start + width]);
  }
  byId("zoom-in").addEventListener("click", () => onScale(1 / 3));
  byId("zoom-out").addEventListener("click", () => onScale(3));
  byId("reset").addEventListener("click", () => onZoom(null));

  const cardOf = cached((title) => {
    const chart = createChart(title, { onZoom, onScale, onRead: (step) => (focus = step) });
    const [legend, hidden] = [element("div", { class: "legend" }), new Set()];
    const key = cached((label) => {
      const button = element("button", { type: "button", class: "plain" });
      button.addEventListener("click", () => {
        if (!hidden.delete(label)) hidden.add(label);
        render();
      });
      return button;
    });
    function update(lines, options, hasLegend) {
      arrange(legend, (hasLegend ? lines : []).map(({ label, tint }) => {
        fill(key(label), tint, () => [swatch(tint), label]);
        return Object.assign(key(label), { ariaPressed: !hidden.has(label) });
      }));
      chart.update(lines.filter((line) => !(hasLegend && hidden.has(line.label))), options);
    }
    return { update, card: element("section", { class: "card" }, element("h3", {}, title), chart.area, chart.remark, legend) };
  });

  views.push(() => {
    const shown = shownRuns(), groups = new Map(), [from, to] = visibleRange(), { smoothing, log, grouped } = choices.controls;
    const rank = (name) => (shown.some((run) => run.main === name) ? 0 : /^(val|eval)/i.test(name) ? 1 : name.startsWith("perf/") ? 3 : 2);
    const all = shown.flatMap((run) => run.curves.map((curve) => ({ run, curve })));
    const prefixes = [...new Set(all.map(({ curve }) => curve.name.split("/")[0]))], place = (name) => prefixes.indexOf(name.split("/")[0]);
    for (const line of all.sort(({ curve: a }, { curve: b }) => rank(a.name) - rank(b.name) || place(a.name) - place(b.name))) {
      const { name } = line.curve, title = grouped && /^(?!perf\/).+\//.test(name) ? name.replace(/[^/]*$/, "") : name;
      const lines = groups.get(title) ?? groups.set(title, []).get(title);
      const label = [line.run.name, name.slice(title.length)].filter(Boolean).join(" · ");
      lines.push({ ...line, label, tint: name === title ? colourOf(line.run) : colourAt(lines.length) });
    }
    byId("curves").hidden = !groups.size;
    arrange(byId("charts"), [...groups].map(([title, lines]) => {
      const hasLegend = lines.length > 1 || runs.length > 1;
      cardOf(title).update(lines, { from, to, log, smoothing: smoothing / 10 }, hasLegend && lines.length <= 16);
      return cardOf(title).card;
    }));
  });
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", render);
})();
