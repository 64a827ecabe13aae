// The poses and shapes of scene.py as three.js objects, and the camera.
'use strict';

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const vector = (values) => new THREE.Vector3().fromArray(values);
const isSound = (point) => point.length() < 1e7;

/** A geom's matrix in a frame, or null if the engine has none for it. */
function poseOf(side, geom, frame) {
  if (!side) return null;
  const row =
      Math.min(side.start[geom.column] + frame, side.start[geom.column + 1] - 1);
  const position = vector(side.pos.subarray(3 * row));
  if (!isSound(position)) return null;
  const [x, y] = [0, 3].map(
      (at) => vector(side.axes.subarray(6 * row + at)).normalize());
  return new THREE.Matrix4().makeBasis(x, y, x.clone().cross(y))
      .setPosition(position);
}

const placeOf = (pose) => new THREE.Vector3().setFromMatrixPosition(pose);

/** The bounding balls of those geoms that are solids. */
function ballsOf(geoms, side, frame) {
  return geoms.flatMap((geom) => {
    const pose = geom.radius && poseOf(side, geom, frame);
    return pose ? [new THREE.Sphere(placeOf(pose), geom.radius)] : [];
  });
}

/** A ball around some others, or null if there are none. */
function around(balls) {
  if (!balls.length) return null;
  const box = new THREE.Box3();
  for (const ball of balls) box.union(ball.getBoundingBox(new THREE.Box3()));
  const center = box.getCenter(new THREE.Vector3());
  const reach = (most, ball) =>
      Math.max(most, ball.center.distanceTo(center) + ball.radius);
  return new THREE.Sphere(center, balls.reduce(reach, 0));
}

/** Gives a shape normals: each face's own if it is `flat`, or else smooth ones. */
function shaded(geometry, flat) {
  const made = flat ? geometry.toNonIndexed() : geometry;
  made.computeVertexNormals();
  return made;
}

function solid({vertices, faces}, flat) {
  const made = new THREE.BufferGeometry();
  made.setAttribute('position', new THREE.BufferAttribute(vertices, 3));
  made.setIndex(new THREE.BufferAttribute(faces, 1));
  return shaded(made, flat);
}

/** Lays a texture on level ground, a unit to a metre. */
function tiled(geometry) {
  const {position, uv} = geometry.attributes;
  for (let n = 0; n < uv.count; n++) uv.setXY(n, position.getX(n), position.getY(n));
  return geometry;
}

/** A height field, with its cells split as MuJoCo splits them. */
function terrain({shape: [rows, columns], z}, [width, depth]) {
  const made = new THREE.PlaneGeometry(2 * width, 2 * depth, columns - 1, rows - 1);
  // three.js lists the rows from the other end
  z.forEach((height, n) => made.attributes.position.setZ(
      (rows - 1 - Math.floor(n / columns)) * columns + n % columns, height));
  return shaded(tiled(made), true);
}

/** The part of a plane that is in view. A size of zero is endless. */
function patch(size, pose, center, reach) {
  const middle = center.clone().applyMatrix4(pose.clone().invert()).toArray();
  const [[left, right], [near, far]] = [0, 1].map((axis) => {
    const half = size[axis] || Infinity;
    return [-reach, reach].map((end) => clamp(middle[axis] + end, -half, half));
  });
  return tiled(new THREE.PlaneGeometry(right - left, far - near)
      .translate((left + right) / 2, (near + far) / 2, 0));
}

const FOCAL = 3.2;  // in halves of the view's shorter side

/** A camera that has a ball fill its view, from two angles in radians. */
function cameraOn({center, radius}, {azimuth, elevation}, width, height) {
  const distance = 1.1 * FOCAL * radius;
  const angle = 2 * Math.atan(height / Math.min(width, height) / FOCAL);
  const camera = new THREE.PerspectiveCamera(
      THREE.MathUtils.radToDeg(angle), width / height, distance / 20,
      100 * distance);
  const level = Math.cos(elevation);
  camera.position.set(
      level * Math.cos(azimuth), level * Math.sin(azimuth), Math.sin(elevation))
      .multiplyScalar(distance).add(center);
  camera.up.set(0, 0, 1);
  camera.lookAt(center);
  camera.updateMatrixWorld();
  return Object.assign(camera, {center, radius, distance, width, height});
}

/** A point's place on the canvas, or null if it is behind the eye. */
function onCanvas(point, camera) {
  const {x, y, z} = point.clone().project(camera);
  if (!(z < 1)) return null;
  return [camera.width * (1 + x) / 2, camera.height * (1 - y) / 2];
}

/** The azimuth from which some points are the most spread out. */
function widestAzimuth(points, usual) {
  const width = (azimuth) => {
    const right = vector([-Math.sin(azimuth), Math.cos(azimuth), 0]);
    const places = points.map((point) => point.dot(right));
    return Math.max(...places) - Math.min(...places);
  };
  const choices = [0, 1, 2, 3, 4, 5].map((n) => usual + n * Math.PI / 6);
  return choices.reduce((best, n) => width(n) > 1.1 * width(best) ? n : best);
}
