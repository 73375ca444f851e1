// The table of runs, a card for each that is shown, and their configs.
(function () {
  const VERDICTS = { "too-early": "too early to say", "held-out-rising": "held-out value worse", "training-rising": "training value worse" };
  const brief = (value) => String(Number(value.toPrecision(4)));
  const byWords = new Intl.Collator("en", { numeric: true }).compare;
  const own = (table, key) => (Object.hasOwn(table, key) ? table[key] : undefined);

  /** The keys on which these tables differ, and those on which they agree. */
  function splitKeys(tables) {
    const keys = [...new Set(tables.flatMap(Object.keys))];
    const differs = (key) => tables.some((table) => own(table, key) !== own(tables[0], key));
    return [keys.filter(differs), keys.filter((key) => !differs(key))];
  }

  function listColumns() {
    const metrics = new Set(runs.filter((run) => run.best).map((run) => run.best.name));
    const verdict = (run) => run.verdicts[0] && (VERDICTS[run.verdicts[0].kind] ?? run.verdicts[0].kind.replaceAll("-", " "));
    return [
      { title: "Run", value: (run) => run.name },
      { title: "State", value: (run) => run.state.split(":")[0] },
      { title: "Step", value: (run) => run.step, text: (run) => stepText(run.step) },
      ...[...metrics].map((name) => ({
        title: `Best ${name}`,
        isBest: true,
        value: (run) => (run.best?.name === name ? run.best.sign * run.best.value : undefined),
        text: (run) => `${brief(run.best.value)} at ${stepText(run.best.step)}`,
      })),
      { title: "Verdict", value: verdict, tone: (run) => run.verdicts[0]?.tone },
      ...splitKeys(runs.map((run) => run.config))[0].map((key) => ({ title: key, value: (run) => own(run.config, key) })),
    ];
  }

  function sortedRuns(columns) {
    const usual = (runs.length > 8 && columns.find((each) => each.isBest)) || columns[0];
    const column = columns.find((each) => each.title === choices.sort?.title) ?? usual;
    const sign = choices.sort?.reversed ? -1 : 1;
    return runs.toSorted((one, other) => {
      const [a, b] = [column.value(one), column.value(other)];
      if (a === undefined || b === undefined) return (a === undefined) - (b === undefined);
      return sign * (typeof a === "number" && typeof b === "number" ? a - b : byWords(a, b));
    });
  }

  const heading = cached((title) => {
    const button = element("button", { type: "button", class: "plain", title }, title);
    button.addEventListener("click", () => choose({ sort: { title, reversed: choices.sort?.title === title && !choices.sort.reversed } }));
    return element("th", { scope: "col" }, button);
  });
  const tableRow = cached((run) => {
    const [box, name] = [element("input", { type: "checkbox", autocomplete: "off" }), element("span", {})];
    box.addEventListener("change", () => setShown(runs.filter((each) => (each === run ? box.checked : isShown(each)))));
    const head = element("th", { scope: "row" }, element("label", {}, box, " ", name));
    return { row: element("tr", {}, head), box, name, cells: cached(() => element("td", {})), head };
  });
  const headings = byId("table").querySelector("thead").insertRow();

  function showTable() {
    const columns = listColumns();
    arrange(headings, [...new Set(columns.map((column) => heading(column.title)))]);
    for (const { title } of columns) {
      heading(title).ariaSort = choices.sort?.title !== title ? null : choices.sort.reversed ? "descending" : "ascending";
    }
    const rows = sortedRuns(columns).map((run) => {
      const { row, box, name, cells, head } = tableRow(run), colour = isShown(run) ? colourOf(run) : "transparent";
      box.checked = isShown(run);
      fill(name, [run.name, colour], () => [swatch(colour), (head.title = run.name)]);
      arrange(row, [head, ...columns.slice(1).map((column, index) => {
        const text = column.value(run) === undefined ? "–" : String((column.text ?? column.value)(run));
        fill(cells(index), text, () => [text]);
        return Object.assign(cells(index), { title: text, className: column.tone?.(run) ?? "" });
      })]);
      return row;
    });
    arrange(byId("table").querySelector("tbody"), rows);
  }
  byId("show-first").addEventListener("click", () => setShown(sortedRuns(listColumns()).slice(0, 8)));
  byId("show-all").addEventListener("click", () => setShown(runs));
  byId("show-none").addEventListener("click", () => setShown([]));

  const card = cached(() => element("section", { class: "card" }));
  function showCard(run) {
    const count = run.restarts.length, { best } = run;
    let words = ` at step ${stepText(run.step)}${run.planned ? ` of ${stepText(run.planned)}` : ""}, after ${run.elapsed}`;
    words += count ? ` and ${count} restart${count > 1 ? "s" : ""}.` : ".";
    if (best?.is_checkpoint) words += ` The best checkpoint is step ${stepText(best.step)}, with ${best.name} ${brief(best.value)}.`;
    else if (best) words += ` The lowest ${best.name} is ${brief(best.value)}, at step ${stepText(best.step)}.`;
    fill(card(run), [run.name, colourOf(run), runs.length, run.state, words, run.verdicts, run.notes], () => [
      ...(runs.length > 1 ? [element("h3", {}, swatch(colourOf(run)), run.name)] : []),
      element("p", {}, element("b", {}, run.state[0].toUpperCase() + run.state.slice(1)), words),
      element("ul", {}, ...run.verdicts.map((each) => element("li", { class: each.tone }, element("b", {}, each.text), element("span", {}, each.evidence)))),
      ...run.notes.map((note) => element("p", { class: "faint" }, note)),
    ]);
    return card(run);
  }

  function facts(keys, tables, names) {
    const head = names ? [element("thead", {}, element("tr", {}, element("td", {}), ...names.map((name) => element("th", { scope: "col" }, name))))] : [];
    const rows = keys.map((key) => element("tr", {}, element("th", { scope: "row" }, key), ...tables.map((table) => element("td", {}, String(own(table, key) ?? "–")))));
    return element("div", { class: "card scroll facts", tabindex: 0 }, element("table", {}, ...head, element("tbody", {}, ...rows)));
  }
  function describe(title, tables, names) {
    const [different, same] = splitKeys(tables);
    if (!different.length && !same.length) return [];
    const parts = [element("h2", {}, title)];
    if (tables.length > 1) parts.push(different.length ? facts(different, tables, names) : element("p", {}, "No differences."));
    const summary = element("summary", {}, `${tables.length > 1 ? "The same in these runs" : "Show"} (${same.length} values)`);
    return same.length ? [...parts, element("details", {}, summary, facts(same, tables.slice(0, 1)))] : parts;
  }

  views.push(() => {
    if (runs.length) document.title = byId("heading").textContent = runs.length > 1 ? `${runs.length} runs compared` : runs[0].name;
    byId("table").hidden = runs.length < 2 && runs.every(isShown);
    showTable();
    arrange(byId("runs"), shownRuns().map(showCard));
    const [names, configs, environments] = ["name", "config", "environment"].map((key) => shownRuns().map((run) => run[key]));
    fill(byId("details"), [names, configs, environments], () => [...describe("Config", configs, names), ...describe("Environment", environments, names)]);
  });
})();
