// The 3D replay of one result: its controls, its view and its readout.
'use strict';

const GHOST = '#2f86f0';
const SAND = [[0, '#6b5a2a'], [GREYS, '#fdf6df'], [1, '#fdf6df']];
const HALO = 1.02;  // a ghost of the solid's very size would flicker with it
const CONTACT_STYLES = [
  {color: '#11161c', symbol: 'circle', size: 5},
  {color: '#0a5fd6', symbol: 'diamond-open', size: 8},
];
const CONFIG = {displayModeBar: false, responsive: true};
const EYE = {x: 0.26, y: -0.37, z: 0.19};
const AROUND = 3;  // the cube that is drawn, in radii of what it is to show

function metres(value) {
  const size = Math.abs(value);
  if (!Number.isFinite(value)) return 'not a number';
  const [scale, unit] = size >= 1 || !size ? [1, 'm'] :
      size >= 1e-3 ? [1e3, 'mm'] : size >= 1e-6 ? [1e6, 'µm'] : [1e9, 'nm'];
  return `${Number((value * scale).toPrecision(3))} ${unit}`;
}

/** Escapes a label, since plotly reads tags in it. */
function plain(text) {
  return text.replaceAll('&', '&amp;').replaceAll('<', '&lt;')
      .replaceAll('>', '&gt;');
}

function hasWebGl() {
  const context = document.createElement('canvas').getContext('webgl');
  context?.getExtension('WEBGL_lose_context')?.loseContext();
  return Boolean(context);
}

class Player {
  constructor(root, scene) {
    this.root = root;
    this.scene = scene;
    this.part = (name) => root.querySelector(`.${name}`);
    this.drawable = hasWebGl();
    this.drawn = Promise.resolve();
    this.finding = null;
    scene.geoms.forEach((geom, column) => {
      geom.column = column;
      geom.grid = scene.heights[geom.field];
    });

    scene.labels.forEach((label, side) => {
      for (const each of root.querySelectorAll(`.name${side}`)) {
        each.textContent = label;
      }
    });
    this.part('apart').textContent = `parted by ${metres(scene.threshold)}`;
    if (!this.drawable) {
      this.part('view').textContent = 'The replay needs WebGL.';
      this.part('view').classList.add('missing');
    }
    const menu = this.part('clip');
    menu.append(...scene.clips.map(({title, kind}) => new Option(title, kind)));
    menu.onchange = () => this.seek(menu.value, 0);
    this.part('scrubber').oninput = () => this.update();
    for (const name of ['xray', 'ghost', 'contacts']) {
      this.part(name).onchange = () => this.update();
    }
    this.part('play').onclick = () => this.playing ? this.pause() : this.play();
    this.part('whole').onclick = () => {
      this.close = false;
      this.started = false;
      this.update();
    };
    this.load(scene.clips[0]);
  }

  get frame() {
    return this.part('scrubber').valueAsNumber;
  }

  load(clip) {
    this.clip = clip;
    this.part('clip').value = clip.kind;
    this.part('scrubber').max = clip.index.length - 1;
  }

  /** Shows the last frame at or before a step or state. */
  seek(kind, index, finding = null) {
    const clip = this.scene.clips.find((each) => each.kind === kind);
    if (!clip) return;
    this.pause();
    this.load(clip);
    this.finding = finding;
    this.close = Boolean(finding);
    this.part('scrubber').value = clip.index.findLastIndex((i) => i <= index);
    this.update();
    this.root.scrollIntoView({block: 'nearest'});
  }

  jump(number) {
    const finding = this.scene.findings[number];
    this.part('xray').checked = finding.contact;
    this.seek(finding.clip, finding.index, finding);
  }

  /** Plays in real time, but for 4 to 30 seconds. */
  async play() {
    const {index} = this.clip, {timestep} = this.scene;
    const last = index.length - 1;
    const seconds = Math.min(Math.max(index[last] * timestep, 4), 30);
    const start = this.frame < last ? this.frame : 0, began = performance.now();
    const token = this.playing = {};
    this.part('play').textContent = 'Pause';
    while (this.playing === token) {
      const share = (performance.now() - began) / 1000 / seconds;
      this.part('scrubber').value = start + Math.floor(share * last);
      await this.update();
      if (this.frame === last) this.pause();
    }
  }

  pause() {
    this.playing = null;
    this.part('play').textContent = 'Play';
  }

  /** Frees the WebGL context, of which a page may have few. */
  hide() {
    this.pause();
    this.drawn = this.drawn.then(() => Plotly.purge(this.part('view')));
  }

  /** Writes the readout now, and draws once for any number of calls. */
  update() {
    this.describe();
    if (!this.queued) {
      this.queued = true;
      this.drawn = this.drawn
          .then(() => new Promise(requestAnimationFrame))
          .then(() => {
            this.queued = false;
            return this.drawable && this.draw();
          });
    }
    return this.drawn;
  }

  describe() {
    const {clip, frame, scene, finding} = this;
    const index = clip.index[frame], distance = clip.distance[frame];
    const time = clip.kind === 'rollout' ?
        `, ${(index * scene.timestep).toFixed(3)} s` : '';
    const some = clip.index.length < clip.total ?
        ` (${clip.index.length} of ${clip.total} kept)` : '';
    const world = clip.worlds ? `, world ${clip.worlds[frame]}` : '';
    this.part('frame').textContent =
        `${clip.unit} ${index}${time}${world}${some}`;
    const body = scene.bodyNames[clip.furthest[frame]];
    const where = distance ? `, at ${body}` : '';
    this.part('distance').textContent =
        `Largest distance: ${metres(distance)}${where}`;
    const counts = clip.sides.map(({count}, side) =>
        `${scene.labels[side]} ${count[frame] < 0 ? 'unknown' : count[frame]}`);
    this.part('counts').textContent = `Contacts: ${counts.join(', ')}`;
    this.part('chosen').textContent =
        finding ? `Finding: ${finding.element}` : '';
  }

  /** The cube that is drawn: still if the motion is small, else following. */
  view() {
    const {clip, frame, scene} = this, side = clip.sides[0];
    const moving = scene.geoms.filter((geom) => !geom.fixed);
    clip.boxes ??= clip.index.map((_, each) => boxOf(moving, side, each));
    if (this.close) {
      // of a pair of geoms, the smaller is where they touch
      const marked = scene.geoms.filter(
          (geom) => geom.vertices && this.finding.geoms.includes(geom.id));
      marked.sort((a, b) => a.radius - b.radius);
      if (this.finding.contact) marked.splice(1);
      const box = boxOf(marked, side, frame);
      if (box) {
        const around = Math.min(clip.boxes[frame]?.radius ?? 0, 8 * box.radius);
        const radius = Math.max(1.6 * box.radius, around / 3);
        return {centre: box.centre, radius: AROUND * radius};
      }
    }
    const boxes = clip.boxes.filter(Boolean), box = clip.boxes[frame];
    if (!box) return {centre: [0, 0, 0], radius: AROUND * scene.extent};
    const [low, high] = [['low', Math.min], ['high', Math.max]].map(
        ([end, pick]) => [0, 1, 2].map(
            (axis) => pick(...boxes.map((each) => each[end][axis]))));
    const whole = boxBetween(low, high);
    const usual = boxes.map((b) => b.radius).sort((a, b) => a - b)[
        Math.floor(0.9 * boxes.length)];
    const room = Math.min(scene.extent / 2, 6 * usual);
    const most = Math.max(1.5 * usual, room, box.radius);
    const radius = Math.min(whole.radius, most);
    const centre = box.centre.map((value, axis) => {
      const slack = Math.max((high[axis] - low[axis]) / 2 - radius, 0);
      const middle = whole.centre[axis];
      return Math.min(Math.max(value, middle - slack), middle + slack);
    });
    return {centre, radius: AROUND * radius};
  }

  meshes(view) {
    const {clip, frame, scene} = this, xray = this.part('xray').checked;
    const styles = {
      ground: {opacity: xray ? 0.55 : 1},
      markedGround: {opacity: xray ? 0.55 : 1, colorscale: SAND},
      walls: {opacity: 0.3},
      marked: {opacity: xray ? 0.4 : 1},
      solid: {opacity: xray ? 0.22 : 1},
      ghost: {opacity: xray ? 0.05 : 0.17, color: GHOST},
    };
    const meshes = {};
    for (const name in styles) meshes[name] = new Mesh(view);
    for (const geom of scene.geoms) {
      const marked = this.finding?.geoms.includes(geom.id);
      if (!geom.shown && !marked) continue;
      const bit = frame * scene.geoms.length + geom.column;
      const parted = clip.parted[bit >> 3] >> (bit & 7) & 1;
      const [ours, theirs] =
          clip.sides.map((side) => poseOf(side, geom.column, frame));
      if (ours && geom.vertices) {
        const grey = GREYS * (0.3 + 0.55 * geom.light);
        const colour = marked ? MARKED : parted ? PARTED : grey;
        meshes[marked ? 'marked' : 'solid'].add(geom, ours, colour);
      } else if (ours) {
        const upright = ours.axes[2][2] < 0.5;
        meshes[upright ? 'walls' : marked ? 'markedGround' : 'ground']
            .add(geom, ours);
      }
      const haunted = parted || !(geom.fixed || marked);
      if (theirs && haunted && this.part('ghost').checked) {
        meshes.ghost.add(geom, theirs, 0, geom.vertices ? HALO : 1);
      }
    }
    return Object.entries(styles).map(
        ([name, style]) => meshes[name].trace({name, ...style}));
  }

  contacts(view, number) {
    const {contactStart, contacts} = this.clip.sides[number];
    const style = CONTACT_STYLES[number], length = number ? 0.1 : 0.07;
    const points = [[], [], []], lines = [[], [], []], text = [];
    const [first, end] = contactStart.subarray(this.frame, this.frame + 2);
    for (let n = first; n < end; n++) {
      const row = contacts.subarray(9 * n, 9 * n + 9);
      const pair = [0, 1].map((i) => this.scene.geomNames[row[i]]);
      const engine = this.scene.labels[number];
      text.push(plain(`${engine}: ${pair.join('|')}, ${metres(row[2])}`));
      points.forEach((values, axis) => {
        const at = (row[3 + axis] - view.centre[axis]) / view.radius;
        values.push(at);
        lines[axis].push(at, at + length * row[6 + axis], null);
      });
    }
    const trace = ([x, y, z]) => ({
      type: 'scatter3d', x, y, z,
      visible: text.length > 0 && this.part('contacts').checked,
    });
    return [
      {...trace(points), name: `contacts${number}`, mode: 'markers', text,
       marker: style, hoverinfo: 'text'},
      {...trace(lines), name: `normals${number}`, mode: 'lines',
       line: {color: style.color, width: number ? 4 : 6}, hoverinfo: 'skip'},
    ];
  }

  draw() {
    const view = this.view(), target = this.part('view');
    const axis = () => ({visible: false, range: [-1, 1], showspikes: false});
    // plotly's own record of the camera lags behind a drag
    const camera =
        this.started && target._fullLayout?.scene?._scene?.getCamera();
    this.started = true;
    const layout = {
      margin: {l: 0, r: 0, t: 0, b: 0},
      paper_bgcolor: '#f7f9fb',
      showlegend: false,
      scene: {
        xaxis: axis(), yaxis: axis(), zaxis: axis(),
        aspectmode: 'cube',
        dragmode: 'turntable',
        camera: camera || {eye: {...EYE}},
      },
    };
    const traces = [
      ...this.meshes(view),
      ...[0, 1].flatMap((side) => this.contacts(view, side)),
    ];
    return Plotly.react(target, traces, layout, CONFIG);
  }
}
