"use strict";
// Draws the shape back to front on a plain canvas, so that the report works without WebGL.
const scene = JSON.parse(document.getElementById("scene").textContent);
const canvas = document.querySelector("canvas");
const pen = canvas.getContext("2d");
const showPath = document.getElementById("path");
const PATH_COLOURS = ["#e08a00", "#a855f7", "#0ea5a5", "#e0529c"];
let azimuth = -1.0;
let elevation = 0.45;

const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const minus = (a, b) => a.map((value, axis) => value - b[axis]);
const cross = (a, b) => [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]];
const reach = (points) => points.reduce((most, point) => Math.max(most, Math.hypot(...point)), 1);

// Takes a point to x and y on the canvas, and its nearness to the viewer.
function projection(radius) {
  const right = [-Math.sin(azimuth), Math.cos(azimuth), 0];
  const towards = [Math.cos(azimuth) * Math.cos(elevation), Math.sin(azimuth) * Math.cos(elevation), Math.sin(elevation)];
  const up = cross(towards, right);
  const middle = canvas.width / 2;
  const scale = middle / (1.12 * radius);
  return (point) => [middle + scale * dot(point, right), middle - scale * dot(point, up), scale * dot(point, towards)];
}

function trace(points, colour, width, fill) {
  pen.beginPath();
  points.forEach(([x, y]) => pen.lineTo(x, y));
  pen.strokeStyle = pen.fillStyle = colour;
  pen.lineWidth = width;
  pen.lineJoin = "round";
  if (fill) {
    pen.closePath();
    pen.fill();
  }
  pen.stroke();
}

// Each piece is a depth and a function that draws it.
function facePieces(project) {
  const vertices = scene.vertices.map(project);
  return scene.faces.flatMap((face) => {
    const [a, b, c] = face.map((index) => vertices[index]);
    // The canvas's y points down, which mirrors the winding.
    const normal = cross(minus(c, a), minus(b, a));
    if (normal[2] <= 0) return [];
    const light = Math.max(0, dot(normal, [-0.35, -0.45, 0.82]) / Math.hypot(...normal));
    return [[(a[2] + b[2] + c[2]) / 3, () => trace([a, b, c], `hsl(215 14% ${34 + 48 * light}%)`, 0.7, true)]];
  });
}

// Short steps, so that the shape hides the part of a line that lies behind it.
function linePieces(from, to, colour, width, steps) {
  const at = (step) => from.map((value, axis) => value + ((to[axis] - value) * step) / steps);
  return Array.from({ length: steps }, (_, step) => [at(step + 0.5)[2], () => trace([at(step), at(step + 1)], colour, width)]);
}

function draw() {
  const pixel = devicePixelRatio;
  canvas.width = canvas.height = Math.round(canvas.clientWidth * pixel);
  const project = projection(reach([...scene.box, ...(showPath.checked ? scene.paths.flat() : [])]) * (showPath.checked ? 1 : 1.1));
  const pieces = facePieces(project);
  canvas.dataset.faces = pieces.length;
  const box = scene.box.map(project);
  box.forEach((corner, index) => {
    for (const bit of [1, 2, 4].filter((bit) => !(index & bit))) {
      pieces.push(...linePieces(corner, box[index | bit], "#8b949e", pixel, 8));
    }
  });
  if (showPath.checked) {
    scene.paths.forEach((path, capture) => {
      const points = path.map(project);
      points.slice(1).forEach((point, step) => {
        pieces.push(...linePieces(points[step], point, PATH_COLOURS[capture % PATH_COLOURS.length], 1.5 * pixel, 1));
      });
    });
    for (const [x, y, depth] of scene.viewpoints.map(project)) {
      pieces.push([depth, () => trace([[x - pixel, y], [x, y - pixel], [x + pixel, y], [x, y + pixel]], "#8b949e", 2 * pixel, true)]);
    }
  }
  pieces.sort((a, b) => a[0] - b[0]).forEach(([, paint]) => paint());

  const [origin, ...tips] = scene.axes.map(project);
  pen.font = `600 ${15 * pixel}px system-ui, sans-serif`;
  tips.forEach((tip, axis) => {
    trace([origin, tip], scene.colours[axis], 2.5 * pixel);
    pen.fillText("xyz"[axis], tip[0] + 5 * pixel, tip[1] - 3 * pixel);
  });
}

function turn(rightwards, downwards) {
  azimuth -= rightwards;
  elevation = Math.max(-Math.PI / 2, Math.min(Math.PI / 2, elevation + downwards));
  draw();
}

let last = null;
canvas.onpointerdown = (event) => {
  canvas.setPointerCapture(event.pointerId);
  last = event;
};
canvas.onpointerup = canvas.onpointercancel = () => (last = null);
canvas.onpointermove = (event) => {
  if (!last) return;
  turn((event.clientX - last.clientX) / 120, (event.clientY - last.clientY) / 120);
  last = event;
};
canvas.onkeydown = (event) => {
  const step = { ArrowLeft: [-0.2, 0], ArrowRight: [0.2, 0], ArrowUp: [0, -0.2], ArrowDown: [0, 0.2] }[event.key];
  if (!step) return;
  event.preventDefault();
  turn(...step);
};
showPath.onchange = onresize = draw;
draw();
