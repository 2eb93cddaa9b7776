// The report's shape, to turn and zoom, and its small pictures of the sides to film.
const element = (id) => document.getElementById(id);
const scene = JSON.parse(element("scene").textContent);
const mesh = unpackMesh(scene);
const canvas = element("shape");
const showPath = element("path");
const PATH_COLOURS = ["#e08a00", "#a855f7", "#0ea5a5", "#e0529c"];
const GREY = "#8b949e";
const HOME = { azimuth: -1.0, elevation: 0.45, zoom: 1 };
const ZOOM_STEP = 1.25;
let view = { ...HOME };

const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const cross = (a, b) => [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]];
const clamp = (value, least, most) => Math.max(least, Math.min(most, value));
const reach = (points) => points.reduce((most, point) => Math.max(most, Math.hypot(...point)), 1);

// Takes a point to x and y on the canvas, and its nearness to the viewer. A ball of this radius fills the canvas.
function projection({ azimuth, elevation, zoom }, radius, side) {
  const right = [-Math.sin(azimuth), Math.cos(azimuth), 0];
  const towards = [Math.cos(azimuth) * Math.cos(elevation), Math.sin(azimuth) * Math.cos(elevation), Math.sin(elevation)];
  const up = cross(towards, right);
  const scale = (zoom * side) / (2 * radius);
  return (point) => [side / 2 + scale * dot(point, right), side / 2 - scale * dot(point, up), scale * dot(point, towards)];
}

function drawShape(target, from, radius) {
  const side = (target.width = target.height = Math.max(1, Math.round(target.clientWidth * devicePixelRatio)));
  const project = projection(from, radius, side);
  const { picture, nearness } = drawSurface(mesh, project, side);
  const pen = target.getContext("2d");
  pen.putImageData(picture, 0, 0);
  const isHidden = ([x, y, near]) => x >= 0 && x < side && near + 1 < nearness[Math.floor(y) * side + Math.floor(x)];
  return { pen, project, isHidden };
}

// In short steps, so that the shape hides the part that lies behind it.
function drawLine(pen, from, to, colour, width, isHidden = () => false) {
  const steps = clamp(Math.ceil(Math.hypot(to[0] - from[0], to[1] - from[1]) / 2), 1, 500);
  pen.beginPath();
  let wasHidden = true;
  for (let step = 0; step <= steps; step++) {
    const point = from.map((value, axis) => value + ((to[axis] - value) * step) / steps);
    const hidden = isHidden(point);
    pen[hidden || wasHidden ? "moveTo" : "lineTo"](point[0], point[1]);
    wasHidden = hidden;
  }
  pen.strokeStyle = colour;
  pen.lineWidth = width * devicePixelRatio;
  pen.stroke();
}

function drawPath({ pen, project, isHidden }) {
  scene.paths.forEach((path, capture) => {
    const points = path.map(project);
    const colour = PATH_COLOURS[capture % PATH_COLOURS.length];
    points.slice(1).forEach((point, step) => drawLine(pen, points[step], point, colour, 1.5, isHidden));
  });
  const half = 2 * devicePixelRatio;
  pen.fillStyle = GREY;
  for (const point of scene.viewpoints.map(project)) {
    if (!isHidden(point)) pen.fillRect(point[0] - half, point[1] - half, 2 * half, 2 * half);
  }
}

function drawAxes({ pen, project }) {
  const [origin, ...tips] = scene.axes.map(project);
  const pixel = devicePixelRatio;
  pen.font = `600 ${15 * pixel}px system-ui, sans-serif`;
  pen.setLineDash(scene.farOrigin ? [6 * pixel, 4 * pixel] : []);
  tips.forEach((tip, axis) => {
    drawLine(pen, origin, tip, scene.axisColours[axis], 2.5);
    pen.fillStyle = scene.axisColours[axis];
    pen.fillText("xyz"[axis], tip[0] + 5 * pixel, tip[1] - 3 * pixel);
  });
}

function draw() {
  const shown = [...scene.box, ...scene.axes, ...(showPath.checked ? scene.paths.flat() : [])];
  // The margin holds the axes' letters.
  const drawing = drawShape(canvas, view, 1.14 * reach(shown));
  const box = scene.box.map(drawing.project);
  box.forEach((corner, index) => {
    for (const bit of [1, 2, 4].filter((bit) => !(index & bit))) {
      drawLine(drawing.pen, corner, box[index | bit], GREY, 1, drawing.isHidden);
    }
  });
  if (showPath.checked) drawPath(drawing);
  drawAxes(drawing);
}

// Events can come faster than pictures.
let pending = null;
function change(changes) {
  view = { ...view, ...changes };
  cancelAnimationFrame(pending);
  pending = requestAnimationFrame(draw);
}

const turn = (rightwards, downwards) =>
  change({ azimuth: view.azimuth - rightwards, elevation: clamp(view.elevation + downwards, -Math.PI / 2, Math.PI / 2) });
const zoom = (factor) => change({ zoom: clamp(view.zoom * factor, 0.5, 30) });
const reset = () => change(HOME);

const pointers = new Map();
canvas.onpointerdown = (event) => {
  canvas.setPointerCapture(event.pointerId);
  pointers.set(event.pointerId, event);
};
canvas.onpointerup = canvas.onpointercancel = (event) => pointers.delete(event.pointerId);
canvas.onpointermove = (event) => {
  const last = pointers.get(event.pointerId);
  if (!last) return;
  const other = [...pointers.values()].find((pointer) => pointer !== last);
  const apart = (pointer) => Math.hypot(pointer.clientX - other.clientX, pointer.clientY - other.clientY) || 1;
  if (other) zoom(apart(event) / apart(last));
  else turn((event.clientX - last.clientX) / 120, (event.clientY - last.clientY) / 120);
  pointers.set(event.pointerId, event);
};
canvas.onwheel = (event) => {
  event.preventDefault();
  zoom(ZOOM_STEP ** clamp(-event.deltaY / 100, -1, 1));
};
element("in").onclick = () => zoom(ZOOM_STEP);
element("out").onclick = () => zoom(1 / ZOOM_STEP);
element("reset").onclick = canvas.ondblclick = reset;
const KEYS = {
  ArrowLeft: () => turn(-0.2, 0),
  ArrowRight: () => turn(0.2, 0),
  ArrowUp: () => turn(0, -0.2),
  ArrowDown: () => turn(0, 0.2),
  "+": element("in").onclick,
  "=": element("in").onclick,
  "-": element("out").onclick,
  0: reset,
};
canvas.onkeydown = (event) => {
  // With Ctrl or Cmd, these keys zoom the page.
  if (!KEYS[event.key] || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  KEYS[event.key]();
};
showPath.onchange = () => change({ zoom: 1 });
onresize = () => change({});

for (const button of document.querySelectorAll(".side")) {
  const [x, y, z] = JSON.parse(button.dataset.from);
  const from = { azimuth: Math.atan2(y, x), elevation: Math.asin(z), zoom: 1 };
  drawShape(button.querySelector("canvas"), from, 1.05);
  button.onclick = () => {
    change(from);
    canvas.scrollIntoView({ block: "nearest" });
  };
}
draw();
