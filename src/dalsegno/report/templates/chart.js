// One chart: drawing it, and reading its values by mouse, touch and keyboard.

/** Turns a curve into points. Each is one logged value, or a bucket of several with its extremes and their steps. */
function unpackCurve(curve) {
  let first = 0;
  curve.points = curve.strides.map((stride, at) => {
    first += stride;
    const mean = curve.mean[at];
    if (!curve.span) return { first, last: first, mean, low: mean, high: mean, lowAt: first, highAt: first };
    const [last, lowAt, highAt] = [curve.span, curve.lowAt, curve.highAt].map((offsets) => first + offsets[at]);
    return { first, last, mean, low: curve.low[at], high: curve.high[at], lowAt, highAt };
  });
}

/** What was logged at `step`, in words. It never gives a smoothed value or a bucket's mean. */
function readCurve(curve, step) {
  const place = ([first, last]) => (first === last ? `step ${stepText(first)}` : `steps ${stepText(first)}–${stepText(last)}`);
  const gap = curve.gaps.find(([first, last]) => first <= step && step <= last);
  if (gap) return `${place(gap)}: not finite`;
  const point = curve.points.find(({ first, last }) => first <= step && step <= last);
  if (!point) return `nothing logged at step ${stepText(step)}`;
  if (point.low === point.high) return `${place([point.first, point.last])}: ${point.low}`;
  return `${place([point.first, point.last])}: from ${point.low} at step ${stepText(point.lowAt)} to ${point.high} at step ${stepText(point.highAt)}`;
}

/** A centred mean, which unlike a running one does not lag. A few points, such as validations, stay as they are. */
function smooth(points, strength) {
  const reach = points.length <= 40 ? 0 : Math.ceil((points.length * strength ** 2) / 25);
  return points.map((_, at) => {
    const half = Math.min(reach, at), part = points.slice(at - half, at + half + 1);
    return part.reduce((sum, point) => sum + point.mean / part.length, 0);
  });
}

/** Round numbers between `low` and `high`, at least `least` apart. */
function linearTicks(low, high, count, least = 0) {
  const rough = Math.max((high - low) / count, least), power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find((factor) => factor * power >= rough), first = Math.ceil(low / gap);
  return Array.from({ length: Math.floor(high / gap) - first + 1 }, (_, index) => Number(((first + index) * gap).toPrecision(12)));
}
function logTicks(low, high) {
  const decades = Math.log10(high) - Math.log10(low);
  if (decades < 1) return linearTicks(low, high, 5);
  const powers = linearTicks(Math.floor(Math.log10(low)), Math.log10(high), 5, 1);
  return powers.flatMap((power) => (decades < 2.5 ? [1, 2, 5] : [1]).map((factor) => Number(`${factor}e${power}`))).filter((tick) => tick >= low && tick <= high);
}
const tickText = (tick) => (tick && (Math.abs(tick) < 1e-3 || Math.abs(tick) >= 1e6) ? tick.toExponential().replace("e+", "e") : String(tick));

/** `onZoom` gets a range of steps, or null for all; `onScale` a factor for the range; and `onRead` the step that is being read. */
function createChart(title, { onZoom, onScale, onRead }) {
  const [TOP, RIGHT, BOTTOM] = [10, 12, 24];
  const canvas = element("canvas", {});
  const [cursor, dragged] = ["cursor", "dragged"].map((name) => element("div", { class: name, hidden: "" }));
  const reading = element("output", { class: "reading" });
  const area = element("div", { class: "chart", tabindex: 0, role: "application", "aria-label": `Chart of ${title}`, "aria-describedby": "chart-help" }, canvas, cursor, dragged, reading);
  const remark = element("p", { class: "remark warning" });
  let lines = [], options, toX, toY, toStep, readStep = null, dragStart = null, [isVisible, isStale] = [false, true];

  const inView = (step) => step >= options.from && step <= options.to;
  /** The values that can be read: each logged one, or each bucket's extremes, and the ends of what is not finite. */
  const listMarks = () => lines.flatMap(({ curve }) => [
    ...curve.points.flatMap((point) => [{ step: point.lowAt, value: point.low }, { step: point.highAt, value: point.high }]),
    ...curve.gaps.flat().map((step) => ({ step })),
  ]).filter((mark) => inView(mark.step));

  function fitValues() {
    let [low, high] = [Infinity, -Infinity];
    for (const { curve } of lines) {
      const inside = curve.points.filter((point) => point.last >= options.from && point.first <= options.to);
      for (const point of inside) [low, high] = [Math.min(low, point.low), Math.max(high, point.high)];
    }
    const isLog = options.log && low > 0;
    remark.textContent = low > high ? "No finite value in these steps." : options.log && !isLog ? "Linear scale, since it has values of zero or less." : "";
    if (low > high) [low, high] = [0, 1];
    const scale = isLog ? Math.log10 : (value) => Math.max(Math.min(value, 1e300), -1e300);
    const margin = (scale(high) - scale(low)) / 20 || Math.abs(scale(high)) / 20 || 1;
    const [bottom, top] = [scale(low) - margin, scale(high) + margin];
    return { isLog, scale, bottom, top, ticks: isLog ? logTicks(10 ** bottom, 10 ** top) : linearTicks(bottom, top, 7) };
  }

  function draw() {
    const [width, height, style] = [area.clientWidth, area.clientHeight, getComputedStyle(area)];
    if (!width || !options) return;
    isStale = false;
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    const context = canvas.getContext("2d"), colour = (name) => style.getPropertyValue(name);
    context.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(context, { font: "12px system-ui, sans-serif", lineJoin: "round", lineCap: "round", fillStyle: colour("--faint") });
    const { isLog, scale, bottom, top, ticks } = fitValues(), { from, to } = options;
    const left = 10 + Math.max(36, ...ticks.map((tick) => context.measureText(tickText(tick)).width)), floor = height - BOTTOM;
    const [start, length] = [left + 6, width - RIGHT - left - 6];
    toX = (step) => start + ((step - from) / (to - from)) * length;
    toStep = (x) => from + ((x - start) / length) * (to - from);
    toY = (value) => floor - ((scale(value) - bottom) / (top - bottom)) * (floor - TOP);
    Object.assign(area.dataset, { from, to, start, length, scale: isLog ? "log" : "linear" });

    function stroke(points, strokeStyle, lineWidth, globalAlpha = 1, dashes = []) {
      Object.assign(context, { strokeStyle, lineWidth, globalAlpha }).setLineDash(dashes);
      context.beginPath();
      for (const [x, y] of points) context.lineTo(x, y);
      context.stroke();
      context.globalAlpha = 1;
    }
    Object.assign(context, { textAlign: "right", textBaseline: "middle" });
    for (const tick of ticks) {
      stroke([[left, toY(tick)], [width, toY(tick)]], colour("--line"), 1);
      context.fillText(tickText(tick), left - 6, toY(tick));
    }
    context.textAlign = "center";
    for (const tick of linearTicks(from, to, length / (context.measureText(stepText(Math.round(to))).width + 24), 1)) {
      stroke([[toX(tick), TOP], [toX(tick), floor]], colour("--line"), 1);
      context.fillText(stepText(tick), Math.min(toX(tick), width - context.measureText(stepText(tick)).width / 2), floor + 13);
    }
    context.beginPath();
    context.rect(left, 0, width - left, floor);
    context.clip();

    for (const { curve, run, tint } of lines) {
      context.fillStyle = colour("--bad");
      for (const [first, last] of curve.gaps) {
        context.globalAlpha = 0.12;
        context.fillRect(toX(first) - 1, TOP, toX(last) - toX(first) + 2, floor - TOP);
        context.globalAlpha = 1;
        context.fillRect(toX(first) - 2, TOP - 4, toX(last) - toX(first) + 4, 4);
      }
      for (const step of run.restarts) stroke([[toX(step), TOP], [toX(step), floor]], lines.length > 1 ? tint : colour("--faint"), 1, 1, [1, 4]);
      // With one more point on each side, the line reaches the edges.
      const points = curve.points.filter((_, at, all) => (all[at + 1] ?? all[at]).last >= from && (all[at - 1] ?? all[at]).first <= to);
      const extremes = points.flatMap((point) => [[point.lowAt, point.low], [point.highAt, point.high]].sort((a, b) => a[0] - b[0]));
      stroke(extremes.map(([step, value]) => [toX(step), toY(value)]), tint, 1, lines.length > 3 ? 0.18 : 0.35);
      const smoothed = smooth(points, options.smoothing).map((value, at) => [toX((points[at].first + points[at].last) / 2), toY(value)]);
      stroke(smoothed, tint, lines.length > 8 ? 1.2 : 2);
      context.fillStyle = tint;
      for (const point of points.length <= 40 ? points.filter((each) => each.low === each.high) : []) {
        context.beginPath();
        context.arc(toX(point.first), toY(point.low), 2.5, 0, 2 * Math.PI);
        context.fill();
      }
    }
    Object.assign(context, { font: "18px system-ui, sans-serif", lineWidth: 2, fillStyle: "#f0b429" }).setLineDash([]);
    for (const { run: { best }, tint } of lines.filter(({ run, curve }) => run.best?.name === curve.name && lines.length <= 8)) {
      context.strokeStyle = tint;
      for (const paint of ["strokeText", "fillText"]) context[paint]("★", toX(best.step), toY(best.value));
    }
    read(readStep !== null && inView(readStep) ? readStep : null);
  }

  function read(step) {
    readStep = step;
    cursor.hidden = step === null;
    const found = step === null ? [] : lines.map((line) => [line.tint, `${line.label}, ${readCurve(line.curve, step)}`]);
    fill(reading, found, () => found.map(([tint, text]) => element("div", {}, swatch(tint), text)));
    if (step === null) return;
    cursor.style.left = `${toX(step)}px`;
    onRead(step);
  }

  /** The nearest step, unless the pointer is on a value, such as the tip of a spike. */
  function readAt(event) {
    const { left, top } = area.getBoundingClientRect(), [x, y] = [event.clientX - left, event.clientY - top];
    const reach = event.pointerType === "touch" ? 20 : 8;
    let [nearest, least] = [null, Infinity];
    for (const { step, value } of listMarks()) {
      const across = Math.abs(toX(step) - x), distance = Math.hypot(across, toY(value) - y);
      const cost = distance <= reach ? distance : reach + across;
      if (cost < least) [nearest, least] = [step, cost];
    }
    read(nearest);
  }

  const offsetOf = (event) => event.clientX - area.getBoundingClientRect().left;
  area.addEventListener("pointerdown", (event) => {
    readAt(event);
    if (event.pointerType === "touch" || event.button) return;
    dragStart = offsetOf(event);
    area.setPointerCapture(event.pointerId);
  });
  area.addEventListener("pointermove", (event) => {
    readAt(event);
    if (dragStart === null) return;
    dragged.hidden = false;
    Object.assign(dragged.style, { left: `${Math.min(dragStart, offsetOf(event))}px`, width: `${Math.abs(offsetOf(event) - dragStart)}px` });
  });
  area.addEventListener("pointerup", (event) => {
    const ends = dragStart === null ? [0, 0] : [dragStart, offsetOf(event)].sort((a, b) => a - b);
    [dragStart, dragged.hidden] = [null, true];
    if (ends[1] - ends[0] > 5) onZoom(ends.map(toStep));
  });
  area.addEventListener("pointercancel", () => ([dragStart, dragged.hidden] = [null, true]) && read(null));
  area.addEventListener("pointerleave", (event) => event.pointerType === "touch" || read(null));
  area.addEventListener("dblclick", () => matchMedia("(pointer: coarse)").matches || onZoom(null));
  area.addEventListener("blur", () => read(null));
  area.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (isStale) draw();
    const marks = listMarks(), steps = [...new Set(marks.map((mark) => mark.step))].sort((a, b) => a - b);
    const move = (by) => read(steps[readStep === null ? (by > 0 ? 0 : steps.length - 1) : Math.max(Math.min(steps.indexOf(readStep) + by, steps.length - 1), 0)] ?? null);
    const extreme = (sign) => read(marks.filter((mark) => "value" in mark).sort((a, b) => sign * (b.value - a.value))[0]?.step ?? null);
    const page = Math.ceil(steps.length / 10), action = {
      ArrowLeft: () => move(-1), ArrowRight: () => move(1), PageUp: () => move(-page), PageDown: () => move(page),
      Home: () => read(steps[0] ?? null), End: () => read(steps.at(-1) ?? null), ArrowUp: () => extreme(1), ArrowDown: () => extreme(-1),
      "+": () => onScale(1 / 3), "=": () => onScale(1 / 3), "-": () => onScale(3), 0: () => onZoom(null), Escape: () => read(null),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  });

  new ResizeObserver(() => (isVisible ? draw() : (isStale = true))).observe(area);
  new IntersectionObserver((entries) => (isVisible = entries.at(-1).isIntersecting) && isStale && draw(), { rootMargin: "400px" }).observe(area);
  for (const type of ["pointerdown", "pointermove"]) area.addEventListener(type, () => isStale && draw(), true);
  function update(newLines, newOptions) {
    [lines, options, isStale] = [newLines, newOptions, true];
    if (isVisible) draw();
  }
  return { area, remark, update };
}
