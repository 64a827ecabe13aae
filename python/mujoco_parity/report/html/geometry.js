// Places the geoms of report/scene.py, as plotly meshes.
'use strict';

// A mesh's vertices take their colour from one number: a grey, or one of these.
const GREYS = 0.6, PARTED = 0.8, MARKED = 1;
const PALETTE = [
  [0, '#4b535e'], [GREYS, '#f4f6f8'], [PARTED, '#e5533d'], [MARKED, '#ffc01f'],
];
const MOST_CELLS = 56;  // along a side of the height field in view

/** The position and the three axes of a geom, or null if it has none. */
function poseOf(side, geom, frame) {
  const row = Math.min(side.start[geom] + frame, side.start[geom + 1] - 1);
  const pos = side.pos.subarray(3 * row, 3 * row + 3);
  if (!pos.every((value) => Math.abs(value) < 1e7)) return null;
  const [a, b, c, d, e, f] =
      Array.from(side.axes.subarray(6 * row, 6 * row + 6), (v) => v / 32767);
  const z = [b * f - c * e, c * d - a * f, a * e - b * d];
  return {pos, axes: [[a, b, c], [d, e, f], z]};
}

/** A box around those of the geoms that are solids, or null if none is. */
function boxOf(geoms, side, frame) {
  const low = [Infinity, Infinity, Infinity], high = low.map((v) => -v);
  for (const geom of geoms) {
    const pose = geom.vertices && poseOf(side, geom.column, frame);
    pose?.pos.forEach((value, axis) => {
      low[axis] = Math.min(low[axis], value - geom.radius);
      high[axis] = Math.max(high[axis], value + geom.radius);
    });
  }
  return low[0] < Infinity ? boxBetween(low, high) : null;
}

function boxBetween(low, high) {
  return {
    low,
    high,
    centre: low.map((value, axis) => (value + high[axis]) / 2),
    radius: Math.max(...low.map((value, axis) => high[axis] - value)) / 2,
  };
}

/** Triangles in the coordinates of a view, which is the cube from -1 to 1. */
class Mesh {
  constructor(view) {
    this.view = view;
    this.xyz = [[], [], []];
    this.ijk = [[], [], []];
    this.colours = [];
  }

  add(geom, pose, colour, scale = 1) {
    const shape = geom.vertices ? geom : this.ground(geom, pose);
    const {vertices, faces, shades} = shape;
    const {centre, radius} = this.view;
    const first = this.colours.length;
    const [x, y, z] = pose.axes;
    for (let v = 0; v < vertices.length; v += 3) {
      for (let axis = 0; axis < 3; axis++) {
        const turned = x[axis] * vertices[v] + y[axis] * vertices[v + 1] +
            z[axis] * vertices[v + 2];
        this.xyz[axis].push(
            (pose.pos[axis] - centre[axis] + scale * turned) / radius);
      }
      this.colours.push(colour ?? GREYS * shades[v / 3]);
    }
    faces.forEach((vertex, n) => this.ijk[n % 3].push(first + vertex));
  }

  /** The part of a plane or a height field that is in view. */
  ground(geom, pose) {
    const {centre, radius} = this.view;
    const [x, y, z] = centre.map((value, axis) => value - pose.pos[axis]);
    const middle = pose.axes.map(([a, b, c]) => a * x + b * y + c * z);
    const shape = {vertices: [], faces: [], shades: []};
    (geom.grid ? terrain : tiles)(shape, geom, middle, 1.2 * radius);
    return shape;
  }

  trace(style) {
    const [x, y, z] = this.xyz, [i, j, k] = this.ijk;
    const colours = style.color ? {} : {
      intensity: this.colours, colorscale: PALETTE, cmin: 0, cmax: 1,
      showscale: false,
    };
    // plotly does not sort translucent triangles, so shading would mottle them
    const light = style.opacity <= 0.5 ?
        {ambient: 1, diffuse: 0, specular: 0} :
        {ambient: 0.62, diffuse: 0.5, specular: 0.1};
    return {
      type: 'mesh3d', x, y, z, i, j, k, ...colours,
      visible: i.length > 0,
      hoverinfo: 'skip',
      lighting: {
        ...light, fresnel: 0,
        facenormalsepsilon: 0, vertexnormalsepsilon: 0,
      },
      lightposition: {x: 1e4, y: 1e4, z: 1e4},
      ...style,
    };
  }
}

/** Adds a chequerboard, which shows the motion when the view follows. */
function tiles(shape, geom, middle, reach) {
  const side = 2 ** Math.round(Math.log2(reach / 12));
  const count = Math.ceil(reach / side);
  const [x0, y0] = middle.map((value) => Math.round(value / side));
  // a size of zero is an endless plane
  const [width, depth] = geom.size.map((size) => size || Infinity);
  const edge = (n, size) => Math.min(Math.max(n * side, -size), size);
  for (let x = x0 - count; x < x0 + count; x++) {
    for (let y = y0 - count; y < y0 + count; y++) {
      const [a, b] = [edge(x, width), edge(x + 1, width)];
      const [c, d] = [edge(y, depth), edge(y + 1, depth)];
      if (a === b || c === d) continue;
      const n = shape.shades.length;
      shape.vertices.push(a, c, 0, b, c, 0, b, d, 0, a, d, 0);
      shape.shades.push(...Array(4).fill((x + y) % 2 ? 0.84 : 0.92));
      shape.faces.push(n, n + 1, n + 2, n, n + 2, n + 3);
    }
  }
}

function terrain(shape, geom, middle, reach) {
  const {shape: [rows, columns], z} = geom.grid;
  const [xs, ys] = [columns, rows].map((count, axis) => {
    const size = geom.size[axis], cell = 2 * size / (count - 1);
    const stride = Math.ceil(Math.min(reach, size) * 2 / cell / MOST_CELLS);
    const at = (offset) => (middle[axis] + offset + size) / cell / stride;
    const lines = new Set();
    const last = Math.min(Math.ceil(at(reach)), count);
    for (let n = Math.max(Math.floor(at(-reach)), 0); n <= last; n++) {
      lines.add(Math.min(n * stride, count - 1));
    }
    return [...lines].map((line) => [line, line * cell - size]);
  });
  const top = geom.grid.top ??= z.reduce((a, b) => Math.max(a, b), 1e-9);
  ys.forEach(([row, y], r) => xs.forEach(([column, x], c) => {
    const n = shape.shades.length, height = z[row * columns + column];
    shape.vertices.push(x, y, height);
    shape.shades.push(0.68 + 0.3 * height / top);
    const below = n - xs.length;
    if (r && c) shape.faces.push(below - 1, below, n, below - 1, n, n - 1);
  }));
}
