// The player of a logged motion: the skeleton, its target, and both paths from above.
function motionPlayer(name) {
  const views = ["Motion", "Target", "Paths"].map((label) => element("canvas", { role: "img", "aria-label": `${label} of ${name}` }));
  const button = element("button", { type: "button" });
  const slider = element("input", { type: "range", min: 0, value: 0, "aria-label": `Frame of ${name}` });
  const clock = element("output", { "aria-live": "off" });
  const box = element("div", { class: "player" }, element("div", { class: "views" }, ...views), element("div", { class: "controls" }, button, slider, clock));
  let reel, bodies, size, floor, playing, visible, last;
  let [frame, yaw] = [0, -0.9];

  /** A body is a list of frames, each a list of [x, y, z]. */
  function unpacked({ joints, places }) {
    const numbers = new DataView(Uint8Array.from(atob(places), (letter) => letter.charCodeAt(0)).buffer);
    const point = (index) => [0, 2, 4].map((byte) => numbers.getInt16(6 * index + byte, true));
    return Array.from({ length: numbers.byteLength / 6 / joints }, (_, row) => Array.from({ length: joints }, (_, joint) => point(row * joints + joint)));
  }
  const range = (points, axis) => points.reduce(([low, high], p) => [Math.min(low, p[axis]), Math.max(high, p[axis])], [Infinity, -Infinity]);
  const extent = (points, axes) => Math.max(...axes.map((axis) => range(points, axis)).map(([low, high]) => high - low));
  const median = (values) => values.sort((a, b) => a - b)[values.length >> 1];
  const poseOf = (body) => body[Math.min(Math.floor(frame), body.length - 1)];
  const trail = (body) => body.map(([root]) => [root[0], floor, root[2]]);

  /** Clears a view, and gives a function that draws lines through points of the world. */
  function pen(canvas, label, project) {
    const [width, height, colours] = [canvas.clientWidth, canvas.clientHeight, getComputedStyle(canvas)];
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(context, { lineCap: "round", lineJoin: "round", font: "13px system-ui", fillStyle: colours.getPropertyValue("--faint") });
    context.fillText(label, 8, 18);
    return (lines, colour, lineWidth, dashes = []) => {
      Object.assign(context, { lineWidth, strokeStyle: colours.getPropertyValue(colour) });
      context.setLineDash(dashes);
      context.beginPath();
      for (const line of lines) line.forEach((point, index) => context[index ? "lineTo" : "moveTo"](...project(point, width, height)));
      context.stroke();
    };
  }

  /** The camera follows the root over a floor that stays put, so a sliding foot shows. */
  function drawBody(canvas, label, body, colour) {
    const pose = poseOf(body);
    const [[x0, , z0], sin, cos, tile] = [pose[0], Math.sin(yaw), Math.cos(yaw), size / 3];
    const draw = pen(canvas, label, ([x, y, z], width, height) => {
      const [right, near, scale] = [(x - x0) * cos + (z - z0) * sin, (z - z0) * cos - (x - x0) * sin, (0.68 * height) / size];
      return [width / 2 + scale * right, 0.8 * height + scale * (0.3 * near - 0.95 * (y - floor))];
    });
    const [x, z, far] = [Math.round(x0 / tile) * tile, Math.round(z0 / tile) * tile, 4 * tile];
    const ticks = Array.from({ length: 9 }, (_, index) => index * tile - far);
    draw(ticks.flatMap((t) => [[[x + t, floor, z - far], [x + t, floor, z + far]], [[x - far, floor, z + t], [x + far, floor, z + t]]]), "--line", 1);
    draw([trail(bodies.at(-1))], "--faint", 1, [4, 5]);
    draw(reel.parents.map((parent, joint) => [pose[joint], pose[parent < 0 ? joint : parent]]), colour, 3);
  }

  function drawPaths(canvas) {
    const all = bodies.flatMap(trail);
    const [[left, right], [top, bottom], span] = [range(all, 0), range(all, 2), Math.max(extent(all, [0, 2]), size)];
    const draw = pen(canvas, bodies[1] ? "From above; the target is dashed" : "From above", ([x, , z], width, height) => {
      const scale = (0.78 * Math.min(width, height)) / span;
      return [width / 2 + scale * (x - (left + right) / 2), 0.53 * height + scale * (z - (top + bottom) / 2)];
    });
    bodies.forEach((body, index) => {
      const [colour, [root]] = [index ? "--faint" : "--accent", poseOf(body)];
      draw([trail(body)], colour, 2, index ? [4, 5] : []);
      draw([[root, [root[0] + span / 1000, 0, root[2]]]], colour, index ? 6 : 11);
    });
  }

  function draw() {
    slider.value = Math.floor(frame);
    clock.textContent = `${(slider.value / reel.frame_rate).toFixed(2)} s`;
    drawBody(views[0], "Output", bodies[0], "--accent");
    if (!views[1].hidden) drawBody(views[1], "Target", bodies[1], "--faint");
    drawPaths(views[2]);
  }
  function tick(now) {
    if (playing && visible) {
      frame = (frame + (Math.min(now - last, 200) / 1000) * reel.frame_rate) % bodies[0].length;
      if (Math.floor(frame) !== Number(slider.value)) draw();
    }
    last = now;
    requestAnimationFrame(tick);
  }
  function play(wanted) {
    playing = wanted;
    button.textContent = playing ? "Pause" : "Play";
  }
  button.addEventListener("click", () => play(!playing));
  slider.addEventListener("input", () => {
    play(false);
    frame = Number(slider.value);
    draw();
  });
  for (const canvas of views.slice(0, 2)) {
    canvas.title = "Drag to turn the view";
    canvas.addEventListener("pointermove", (event) => {
      if (!event.buttons) return;
      yaw += event.movementX / 100;
      draw();
    });
  }
  new ResizeObserver(() => reel && draw()).observe(box);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => reel && draw());
  new IntersectionObserver((entries) => (visible = entries.at(-1).isIntersecting)).observe(box);
  play(!matchMedia("(prefers-reduced-motion: reduce)").matches);
  requestAnimationFrame((now) => tick((last = now)));

  /** The moment stays, so that two steps are easy to compare. */
  function load(next) {
    reel = next;
    bodies = reel.bodies.map(unpacked);
    views[1].hidden = reel.bodies[1]?.joints !== reel.parents.length;
    const model = bodies[views[1].hidden ? 0 : 1];
    size = median(model.map((pose) => extent(pose, [0, 1, 2]))) || 1;
    floor = median(model.map((pose) => range(pose, 1)[0]));
    slider.max = bodies[0].length - 1;
    frame = Math.min(frame, slider.max);
    draw();
  }
  return { box, load };
}
