"use strict";
// Draws a mesh with a depth buffer of its own, so that the report works without WebGL.

function unpackMesh({ vertices, faces, colours }) {
  const bytes = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const mesh = { vertices: new Float32Array(bytes(vertices).buffer), colours: bytes(colours) };
  const Indices = mesh.colours.length / 3 <= 2 ** 16 ? Uint16Array : Uint32Array;
  return { ...mesh, faces: new Indices(bytes(faces).buffer) };
}

// `project` takes a point to x, y and nearness. Gives a square picture, and the nearness of each of its pixels.
function drawSurface({ vertices, faces, colours }, project, side) {
  const picture = new ImageData(side, side);
  const pixels = picture.data;
  const nearness = new Float32Array(side * side).fill(-Infinity);
  const seen = new Float32Array(vertices.length);
  for (let at = 0; at < vertices.length; at += 3) seen.set(project([vertices[at], vertices[at + 1], vertices[at + 2]]), at);

  for (let at = 0; at < faces.length; at += 3) {
    const a = 3 * faces[at], b = 3 * faces[at + 1], c = 3 * faces[at + 2];
    const bx = seen[b] - seen[a], by = seen[b + 1] - seen[a + 1], bz = seen[b + 2] - seen[a + 2];
    const cx = seen[c] - seen[a], cy = seen[c + 1] - seen[a + 1], cz = seen[c + 2] - seen[a + 2];
    const area = bx * cy - by * cx;
    if (!area) continue;
    // The colours hold the light of the room already. A little more shows the relief of a plain surface.
    const light = 0.6 + (0.5 * Math.abs(area)) / Math.hypot(by * cz - bz * cy, bz * cx - bx * cz, area);
    const left = Math.max(0, Math.ceil(seen[a] + Math.min(0, bx, cx)));
    const right = Math.min(side - 1, seen[a] + Math.max(0, bx, cx));
    const bottom = Math.min(side - 1, seen[a + 1] + Math.max(0, by, cy));
    for (let y = Math.max(0, Math.ceil(seen[a + 1] + Math.min(0, by, cy))); y <= bottom; y++) {
      for (let x = left; x <= right; x++) {
        const shareB = ((x - seen[a]) * cy - (y - seen[a + 1]) * cx) / area;
        const shareC = ((y - seen[a + 1]) * bx - (x - seen[a]) * by) / area;
        const shareA = 1 - shareB - shareC;
        const pixel = y * side + x;
        const near = seen[a + 2] + shareB * bz + shareC * cz;
        if (Math.min(shareA, shareB, shareC) < -1e-6 || near <= nearness[pixel]) continue;
        nearness[pixel] = near;
        for (let channel = 0; channel < 3; channel++) {
          const colour = shareA * colours[a + channel] + shareB * colours[b + channel] + shareC * colours[c + channel];
          pixels[4 * pixel + channel] = light * colour;
        }
        pixels[4 * pixel + 3] = 255;
      }
    }
  }
  return { picture, nearness };
}
