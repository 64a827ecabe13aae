// Vectors, the poses and shapes of scene.py, and the camera.
'use strict';

const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const minus = (a, b) => [a[0] - b[0], a[1] - b[1], a[2] - b[2]];
const along = (a, b, t) => [a[0] + t * b[0], a[1] + t * b[1], a[2] + t * b[2]];
const cross = (a, b) => [
  a[1] * b[2] - a[2] * b[1],
  a[2] * b[0] - a[0] * b[2],
  a[0] * b[1] - a[1] * b[0],
];
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const isSound = (point) => point.every((value) => Math.abs(value) < 1e7);

/** The position and the three axes of a geom, or null if it has none. */
function poseOf(side, geom, frame) {
  const row =
      Math.min(side.start[geom.column] + frame, side.start[geom.column + 1] - 1);
  const pos = [...side.pos.subarray(3 * row, 3 * row + 3)];
  if (!isSound(pos)) return null;
  const both =
      Array.from(side.axes.subarray(6 * row, 6 * row + 6), (v) => v / 32767);
  const [x, y] = [both.slice(0, 3), both.slice(3)];
  return {pos, axes: [x, y, cross(x, y)]};
}

/** The bounding balls of those geoms that are solids. */
function ballsOf(geoms, side, frame) {
  return geoms.flatMap((geom) => {
    const pose = geom.radius && poseOf(side, geom, frame);
    return pose ? [{centre: pose.pos, radius: geom.radius}] : [];
  });
}

/** A ball around some others, or null if there are none. */
function around(balls) {
  if (!balls.length) return null;
  const most = (value) => balls.reduce((m, b) => Math.max(m, value(b)), -1e9);
  const centre = [0, 1, 2].map((axis) =>
      (most((b) => b.centre[axis] + b.radius) -
       most((b) => b.radius - b.centre[axis])) / 2);
  const radius = most((b) => Math.hypot(...minus(b.centre, centre)) + b.radius);
  return {centre, radius};
}

/** A plane is this square, stretched over the part in view. */
const SQUARE = {
  vertices: new Float32Array([-1, -1, 0, 1, -1, 0, 1, 1, 0, -1, 1, 0]),
  faces: new Uint16Array([0, 1, 2, 0, 2, 3]),
};

/** A height field, with its cells split as MuJoCo splits them. */
function terrain({shape: [rows, columns], z}, [width, depth]) {
  const vertices = new Float32Array(3 * z.length), faces = [];
  z.forEach((height, n) => {
    const [row, column] = [Math.floor(n / columns), n % columns];
    const x = width * (2 * column / (columns - 1) - 1);
    vertices.set([x, depth * (2 * row / (rows - 1) - 1), height], 3 * n);
    const below = n - columns;
    if (row && column) faces.push(below - 1, below, n, below - 1, n, n - 1);
  });
  return {vertices, faces: new Uint32Array(faces)};
}

function normalsOf({vertices, faces}) {
  const normals = new Float32Array(vertices.length);
  for (let n = 0; n < faces.length; n += 3) {
    const corners = [...faces.subarray(n, n + 3)];
    const [a, b, c] = corners.map((v) => vertices.subarray(3 * v, 3 * v + 3));
    const normal = cross(minus(b, a), minus(c, a));
    const size = Math.hypot(...normal) || 1;
    for (const v of corners) {
      normal.forEach((value, axis) => normals[3 * v + axis] += value / size);
    }
  }
  return normals;
}

const FOCAL = 3.2;  // in halves of the view's shorter side

/** Looks at a ball from an azimuth and an elevation, both in radians. */
class Camera {
  constructor(ball, {azimuth, elevation, zoom}, width, height) {
    const [c, s] = [Math.cos(elevation), Math.sin(elevation)];
    const back = [c * Math.cos(azimuth), c * Math.sin(azimuth), s];
    const right = [-Math.sin(azimuth), Math.cos(azimuth), 0];
    this.axes = [right, cross(back, right), back];
    this.centre = ball.centre;
    this.radius = ball.radius / zoom;
    this.distance = 1.1 * FOCAL * this.radius;
    this.eye = along(ball.centre, back, this.distance);
    this.size = [width, height];
    this.pixels = FOCAL * Math.min(width, height) / 2;
  }

  /** A direction, in the camera's axes. */
  turn(vector) {
    return this.axes.map((axis) => dot(axis, vector));
  }

  /** A point's place on the canvas, or null if it is behind the eye. */
  project(point) {
    const [x, y, z] = this.turn(minus(point, this.eye));
    if (!(z < 0)) return null;
    const scale = this.pixels / -z;
    return [this.size[0] / 2 + scale * x, this.size[1] / 2 - scale * y];
  }
}

/** The azimuth from which some points are the most spread out. */
function widestAzimuth(points, usual) {
  const width = (azimuth) => {
    const right = [-Math.sin(azimuth), Math.cos(azimuth), 0];
    const places = points.map((point) => dot(point, right));
    return Math.max(...places) - Math.min(...places);
  };
  const choices = [0, 1, 2, 3, 4, 5].map((n) => usual + n * Math.PI / 6);
  return choices.reduce((best, n) => width(n) > 1.1 * width(best) ? n : best);
}
