// Draws shaded shapes with WebGL. All of a page's views share one context.
'use strict';

const VERTEX_SHADER = `#version 300 es
in vec3 position, normal;
uniform mat3 turn;
uniform vec3 shift, stretch, offset;
uniform vec4 lens;  // the two focal lengths, and the nearest and furthest depth
uniform float behind;
out vec3 local, seen, rounded;
void main() {
  local = position * stretch + offset;
  seen = turn * local + shift;
  rounded = turn * normal;
  vec3 p = seen * behind;
  float depth = (p.z * (lens.w + lens.z) + 2. * lens.w * lens.z);
  gl_Position = vec4(p.xy * lens.xy, depth / (lens.z - lens.w), -p.z);
}`;

const FRAGMENT_SHADER = `#version 300 es
precision highp float;
in vec3 local, seen, rounded;
uniform vec4 colour;
uniform vec3 ground;  // its tile, the camera's distance, and where it fades out
out vec4 pixel;
void main() {
  // an edge stays sharp where the averaged normal is far from the face's
  vec3 face = normalize(cross(dFdx(seen), dFdy(seen)));
  vec3 mean = rounded / max(length(rounded), 1e-9);
  float alike = dot(face, mean);
  vec3 n = normalize(
      mix(face, mean * sign(alike), smoothstep(.88, .96, abs(alike))));
  float light = .42 + .48 * max(dot(n, normalize(vec3(-.4, .75, .55))), 0.) +
      .2 * abs(n.z);
  float alpha = colour.a;
  if (ground.x > 0.) {
    vec2 tile = floor(local.xy / ground.x);
    light *= 1.06 - .08 * mod(tile.x + tile.y, 2.);
    float away = length(seen + vec3(0, 0, ground.y)) / ground.z;
    alpha *= 1. - smoothstep(.35, 1., away);
  }
  pixel = vec4(colour.rgb * light * alpha, alpha);
}`;

const GROUND_RADII = 4.5;  // how far around the view's centre ground is drawn

class Painter {
  /** The shared painter, or null if the browser has no WebGL. */
  static shared() {
    if (!Painter.one || Painter.one.gl.isContextLost()) {
      const gl = document.createElement('canvas').getContext('webgl2');
      Painter.one = gl && new Painter(gl);
    }
    return Painter.one;
  }

  constructor(gl) {
    this.gl = gl;
    this.arrays = new Map();
    this.places = {};
    this.program = gl.createProgram();
    for (const [kind, source] of [
      [gl.VERTEX_SHADER, VERTEX_SHADER], [gl.FRAGMENT_SHADER, FRAGMENT_SHADER],
    ]) {
      const shader = gl.createShader(kind);
      gl.shaderSource(shader, source);
      gl.compileShader(shader);
      gl.attachShader(this.program, shader);
    }
    gl.linkProgram(this.program);
    gl.useProgram(this.program);
    gl.enable(gl.DEPTH_TEST);
    gl.depthFunc(gl.LEQUAL);
    gl.enable(gl.BLEND);
    gl.blendFunc(gl.ONE, gl.ONE_MINUS_SRC_ALPHA);
  }

  place(name) {
    return this.places[name] ??= this.gl.getUniformLocation(this.program, name);
  }

  bind(shape) {
    const {gl} = this;
    if (this.arrays.has(shape)) return gl.bindVertexArray(this.arrays.get(shape));
    this.arrays.set(shape, gl.createVertexArray());
    gl.bindVertexArray(this.arrays.get(shape));
    const parts = {position: shape.vertices, normal: normalsOf(shape)};
    for (const [name, values] of Object.entries(parts)) {
      const place = gl.getAttribLocation(this.program, name);
      gl.bindBuffer(gl.ARRAY_BUFFER, gl.createBuffer());
      gl.bufferData(gl.ARRAY_BUFFER, values, gl.STATIC_DRAW);
      gl.enableVertexAttribArray(place);
      gl.vertexAttribPointer(place, 3, gl.FLOAT, false, 0, 0);
    }
    gl.bindBuffer(gl.ELEMENT_ARRAY_BUFFER, gl.createBuffer());
    gl.bufferData(gl.ELEMENT_ARRAY_BUFFER, shape.faces, gl.STATIC_DRAW);
  }

  /**
   * Returns a canvas with the layers drawn in their order.
   *
   * A layer is a list of {geom, shape, pose, colour}, with an `alpha`. Only its
   * nearest surface shows, so a translucent one is a single shaded skin. One
   * that is `behind` does not show where it coincides with an earlier one.
   */
  paint(layers, camera, density) {
    const {gl} = this, [width, height] = camera.size;
    const size = camera.size.map((side) => Math.round(side * density));
    if (size[0] !== gl.canvas.width || size[1] !== gl.canvas.height) {
      [gl.canvas.width, gl.canvas.height] = size;
    }
    gl.viewport(0, 0, ...size);
    gl.clear(gl.COLOR_BUFFER_BIT | gl.DEPTH_BUFFER_BIT);
    gl.uniform4f(
        this.place('lens'), 2 * camera.pixels / width,
        2 * camera.pixels / height, camera.distance / 20, 100 * camera.distance);
    for (const {items, alpha, behind} of layers) {
      gl.uniform1f(this.place('behind'), behind ? 1.002 : 1);
      for (const shows of alpha < 1 ? [false, true] : [true]) {
        gl.colorMask(shows, shows, shows, shows);
        for (const item of items) this.draw(item, alpha, camera);
      }
    }
    return gl.canvas;
  }

  draw({geom, shape, pose, colour}, alpha, camera) {
    const {gl} = this, reach = GROUND_RADII * camera.radius;
    const stretch = [1, 1, 1], offset = [0, 0, 0];
    for (const axis of shape === SQUARE ? [0, 1] : []) {
      const middle = dot(minus(camera.centre, pose.pos), pose.axes[axis]);
      const size = geom.size[axis] || Infinity;  // zero is an endless plane
      const [low, high] =
          [-reach, reach].map((end) => clamp(middle + end, -size, size));
      [stretch[axis], offset[axis]] = [(high - low) / 2, (high + low) / 2];
    }
    const tile = geom.radius ? 0 : 2 ** Math.round(Math.log2(reach / 12));
    const turn = pose.axes.flatMap((axis) => camera.turn(axis));
    gl.uniformMatrix3fv(this.place('turn'), false, turn);
    gl.uniform3fv(this.place('shift'), camera.turn(minus(pose.pos, camera.eye)));
    gl.uniform3fv(this.place('stretch'), stretch);
    gl.uniform3fv(this.place('offset'), offset);
    gl.uniform3f(this.place('ground'), tile, camera.distance, reach);
    gl.uniform4f(this.place('colour'), ...colour, alpha);
    this.bind(shape);
    const wide = shape.faces instanceof Uint32Array;
    gl.drawElements(
        gl.TRIANGLES, shape.faces.length,
        wide ? gl.UNSIGNED_INT : gl.UNSIGNED_SHORT, 0);
  }
}
