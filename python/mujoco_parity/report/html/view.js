// The 3D view: what is drawn of a frame, from where, and what the pointer does.
'use strict';

const AZIMUTH = -0.96;
const NEAR = 14;  // pixels within which the pointer names a contact
const MOST_NAMED = 4;

/** A colour of the style sheet, which depends on the reader's dark mode. */
function themed(name) {
  return getComputedStyle(document.body).getPropertyValue(name).trim();
}

const colourOf = (name) => new THREE.Color(themed(name));

/** Turns the shapes of a scene's geoms into those of three.js. */
function buildShapes(scene) {
  scene.geoms.forEach((geom, column) => {
    const grid = scene.heights[geom.field];
    geom.column = column;
    // a plane has no shape until the painter knows what is in view
    geom.shape &&= solid(geom.shape, geom.flat);
    geom.collider &&= solid(geom.collider, geom.flat);
    if (grid) geom.shape = terrain(grid, geom.size);
  });
}

class View {
  /** `changed` is called when the view has to be drawn again. */
  constructor(stage, scene, changed) {
    Object.assign(this, {scene, changed, markers: []});
    this.canvas = stage.querySelector('canvas');
    this.tip = stage.querySelector('.tip');
    buildShapes(scene);
    this.listen();
    new ResizeObserver(changed).observe(this.canvas);
  }

  listen() {
    const {canvas} = this;
    let last = null;
    canvas.onpointerdown = (event) => {
      last = event;
      canvas.setPointerCapture(event.pointerId);
      this.name(event.offsetX, event.offsetY);
    };
    canvas.onpointerup = canvas.onpointercancel = () => last = null;
    canvas.onpointermove = (event) => {
      if (!last) return this.name(event.offsetX, event.offsetY);
      this.turn(last.clientX - event.clientX, event.clientY - last.clientY);
      last = event;
    };
    canvas.onpointerleave = ({pointerType}) => {
      if (pointerType === 'mouse') this.tip.hidden = true;
    };
    // the wheel alone scrolls the page; a pinch on a touchpad comes with Ctrl
    canvas.addEventListener('wheel', (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      this.zoom(Math.exp(-clamp(event.deltaY, -30, 30) / 150));
    }, {passive: false});
  }

  turn(across, up) {
    this.aim.azimuth += across / 120;
    this.aim.elevation = clamp(this.aim.elevation + up / 120, -1.5, 1.5);
    this.changed();
  }

  zoom(factor) {
    this.aim.zoom = clamp(this.aim.zoom * factor, 0.02, 200);
    this.changed();
  }

  /** Says which contacts are at a place on the canvas. */
  name(x, y) {
    const away = ({at}) => Math.hypot(at[0] - x, at[1] - y);
    const near = this.markers.filter((marker) => away(marker) < NEAR)
        .sort((a, b) => away(a) - away(b));
    const lines = near.slice(0, MOST_NAMED).map(({side, name, dist}) => make(
        'p', make('b', this.scene.labels[side]), ` ${name}, dist ${metres(dist)}`));
    if (near.length > MOST_NAMED) {
      lines.push(make('p', `and ${near.length - MOST_NAMED} more here`));
    }
    this.tip.replaceChildren(...lines);
    this.tip.hidden = !near.length;
    const {clientWidth, clientHeight} = this.canvas;
    const {offsetWidth, offsetHeight} = this.tip;
    const below = y + NEAR + offsetHeight < clientHeight;
    this.tip.style.left = `${clamp(x + NEAR, 0, clientWidth - offsetWidth)}px`;
    this.tip.style.top = `${below ? y + NEAR : y - NEAR - offsetHeight}px`;
  }

  /** A finding's geoms, the smallest first. */
  marked(finding) {
    const size = (geom) => geom.radius ?? 1e9;
    return this.scene.geoms.filter((geom) => finding?.geoms.includes(geom.id))
        .sort((a, b) => size(a) - size(b));
  }

  /** Goes back to the first view of a finding, or of the whole model. */
  reset({clip, frame, finding, contacts}) {
    const marked = this.marked(finding), side = clip.sides[0];
    const points = contacts.map(({pos}) => pos).filter(isSound);
    // of two geoms, the smaller is where they touch
    const balls = ballsOf(finding?.pair ? marked.slice(0, 1) : marked, side, frame);
    if (finding?.pair) {
      balls.push(...points.map((point) => new THREE.Sphere(point, 1e-3)));
    }
    this.close = around(balls);
    this.touch = finding?.pair ? focusOf(contacts) : null;
    this.aim = {azimuth: AZIMUTH, elevation: 0.35, zoom: 1};
    if (this.close && finding.pair) {
      this.close.radius *= 1.15;
      const centres = ballsOf(marked, side, frame).map(({center}) => center)
          .filter((c) => c.distanceTo(this.close.center) < 4 * this.close.radius);
      this.aim.azimuth = widestAzimuth([...points, ...centres], AZIMUTH);
    } else if (this.close) {
      // an element is seen in the whole model, unless it would be a speck there
      this.touch = this.close.center;
      this.close.radius *= 8;
      if (this.close.radius > 0.8 * this.whole(clip, frame).radius) this.close = null;
    }
  }

  /** The ball to look at: still if the motion is small, else following. */
  whole(clip, frame) {
    const moving = this.scene.geoms.filter((geom) => geom.shown && !geom.fixed);
    const at = (each) => around(ballsOf(moving, clip.sides[0], each));
    const ball = at(frame);
    if (!ball) return new THREE.Sphere(vector([0, 0, 0]), this.scene.extent);
    if (clip.kind !== 'rollout') return ball;
    clip.ball ??= around(clip.index.map((_, each) => at(each)).filter(Boolean));
    clip.usual ??= at(0)?.radius ?? ball.radius;
    if (clip.ball.radius < 1.4 * clip.usual) return clip.ball;
    return ball.set(ball.center, Math.max(1.1 * clip.usual, ball.radius));
  }

  /** The ball that fills the view. A zoom closes in on a finding's place. */
  framed({clip, frame}) {
    const {zoom} = this.aim, {center, radius} = this.close ?? this.whole(clip, frame);
    // a model fills little of the ball around its geoms' balls
    const ball = new THREE.Sphere(center.clone(), (this.close ? 1 : 0.8) * radius / zoom);
    if (this.touch && zoom > 1) ball.center.lerp(this.touch, 1 - 1 / zoom);
    return ball;
  }

  layers({clip, frame, finding, shows, ghosts = []}, camera) {
    const marked = this.marked(finding), faint = shows.xray || marked.length;
    const layers = {
      solid: {alpha: 1},
      ground: {alpha: 1},
      first: {alpha: shows.xray ? 0.55 : 1},
      second: {alpha: 0.6},
      faint: {alpha: 0.45},
      walls: {alpha: 0.25},
      ghost: {alpha: 0.4, behind: true},
    };
    for (const layer of Object.values(layers)) layer.items = [];
    const colours = Object.fromEntries(
        ['first', 'second', 'solid', 'floor', 'parted', 'ghost'].map(
            (name) => [name, colourOf(`--${name}`)]));
    for (const geom of this.scene.geoms) {
      const rank = marked.indexOf(geom);
      if (rank < 0 && !(geom.shown && (shows.rest || !marked.length))) continue;
      const [pose, other] = clip.sides.map((side) => poseOf(side, geom, frame));
      const shape = rank >= 0 && finding.pair && geom.collider || geom.shape;
      const add = (layer, colour, at = pose) =>
          at && layers[layer].items.push({geom, shape, pose: at, colour});
      if (rank >= 0) {
        const role = finding.pair && rank ? 'second' : 'first';
        add(geom.radius ? role : 'second', colours[role]);
      } else if (geom.radius) {
        const bit = frame * this.scene.geoms.length + geom.column;
        const parted = clip.parted && clip.parted[bit >> 3] >> (bit & 7) & 1;
        const grey = colours.solid.clone().multiplyScalar(0.7 + 0.4 * geom.light);
        add(faint ? 'faint' : 'solid', parted ? colours.parted : grey);
      } else if (pose) {
        // a plane that is seen from behind would hide the model
        const hides = camera.position.clone().applyMatrix4(pose.clone().invert()).z < 0;
        add(hides || faint ? 'walls' : 'ground', colours.floor);
      }
      const moved = !pose || !other || !placeOf(pose).equals(placeOf(other));
      if (shows.ghost && (moved || !geom.fixed)) {
        add('ghost', colours.ghost, other);
      }
    }
    layers.ghost.items.push(...ghosts.map((item) => ({...item, colour: colours.ghost})));
    return layers;
  }

  draw(state) {
    const {canvas} = this, {clientWidth: width, clientHeight: height} = canvas;
    const painter = Painter.shared();
    if (!width) return;
    const camera = cameraOn(this.framed(state), this.aim, width, height);
    const density = Math.min(devicePixelRatio, 2);
    [canvas.width, canvas.height] = [width * density, height * density];
    const context = canvas.getContext('2d');
    context.scale(density, density);
    this.drawn = this.layers(state, camera);
    if (painter) {
      const picture = painter.paint(
          Object.values(this.drawn), camera, density, colourOf('--sky'));
      context.drawImage(picture, 0, 0, width, height);
    }
    const colours = {
      sides: [themed('--text'), themed('--blue')],
      halo: themed('--card'),
    };
    this.markers = drawContacts(
        context, state.shows.contacts ? state.contacts : [], camera, colours,
        state.finding?.pair ? 4.5 : 2.5);
    this.tip.hidden = true;
  }
}
