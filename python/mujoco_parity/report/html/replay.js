// The replay of one result: its controls, and the text beside its view.
'use strict';

const TOGGLES = ['xray', 'rest', 'ghost', 'contacts'];

class Player {
  /** `cards` has the element that describes each finding, by its number. */
  constructor(root, scene, cards) {
    Object.assign(this, {root, scene, cards, drawn: Promise.resolve()});
    this.part = (name) => root.querySelector(`.${name}`);
    this.view = new View(this.part('stage'), scene, () => this.redraw());
    this.part('missing').hidden = Boolean(Painter.shared());

    const menu = this.part('clip');
    menu.append(...scene.clips.map(({title, kind}) => new Option(title, kind)));
    menu.onchange = () => this.open(menu.value, 0);
    this.part('scrubber').oninput = () => {
      this.pause();
      this.move();
    };
    for (const name of TOGGLES) this.part(name).onchange = () => this.update();
    this.part('play').onclick = () => this.playing ? this.pause() : this.play();
    this.part('whole').onclick = () => this.open(this.clip.kind, this.frame);
    this.part('nearer').onclick = () => this.view.zoom(1.4);
    this.part('further').onclick = () => this.view.zoom(1 / 1.4);
    this.part('parting').onclick =
        () => this.seek(this.clip.kind, this.clip.parting.step);
    if (!this.jump([...cards.keys()][0])) this.open(menu.value, 0);
  }

  get frame() {
    return this.part('scrubber').valueAsNumber;
  }

  /** Shows a frame of a clip, with the view and its switches as at first. */
  open(kind, frame, finding = null) {
    this.pause();
    this.clip = this.scene.clips.find((each) => each.kind === kind);
    this.part('clip').value = kind;
    this.part('scrubber').max = this.clip.index.length - 1;
    this.part('scrubber').value = frame;
    this.markScrubber();
    this.focus(finding);
    this.update();
  }

  /** Shows a step or a state if the page has that very one, and says if so. */
  seek(kind, index, finding = null) {
    const clip = this.scene.clips.find((each) => each.kind === kind);
    const frame = clip?.index.indexOf(index) ?? -1;
    if (frame >= 0) this.open(kind, frame, finding);
    return frame >= 0;
  }

  jump(number) {
    const finding = this.scene.findings[number];
    return Boolean(finding) && this.seek(finding.clip, finding.index, finding);
  }

  /** Sets the view on a finding or the whole model, and its text beside it. */
  focus(finding) {
    this.finding = finding;
    for (const name of TOGGLES) this.part(name).checked = name !== 'xray';
    this.part('rest').closest('label').hidden = !finding?.geoms.length;
    const number = this.scene.findings.indexOf(finding);
    const card = this.cards.get(number)?.cloneNode(true);
    card?.querySelectorAll('button, details, .card, .labelled')
        .forEach((each) => each.remove());
    this.part('chosen').replaceChildren(...card?.children ?? []);
    this.cards.forEach((each, n) => each.classList.toggle('current', n === number));
    this.view.reset(this.state());
    this.writeLegend();
  }

  /** Follows the scrubber. A finding's numbers are of its own frame alone. */
  move() {
    if (this.finding) this.focus(null);
    return this.update();
  }

  /** Plays in real time, but for 4 to 30 seconds. */
  async play() {
    const {index} = this.clip, {timestep} = this.scene;
    const last = index.length - 1;
    const seconds = clamp(index[last] * timestep, 4, 30);
    const start = this.frame < last ? this.frame : 0, began = performance.now();
    const token = this.playing = {};
    this.part('play').textContent = 'Pause';
    while (this.playing === token) {
      const share = (performance.now() - began) / 1000 / seconds;
      this.part('scrubber').value = start + Math.floor(share * last);
      await this.move();
      if (this.frame === last) this.pause();
    }
  }

  pause() {
    this.playing = null;
    this.part('play').textContent = 'Play';
  }

  state() {
    const {scene, clip, frame, finding} = this;
    const contacts = contactsOf(scene, clip, frame, finding?.pair);
    const shows = Object.fromEntries(
        TOGGLES.map((name) => [name, this.part(name).checked]));
    return {clip, frame, finding, contacts, shows};
  }

  update() {
    this.describe();
    return this.redraw();
  }

  /** Draws once for any number of calls. */
  redraw() {
    if (!this.queued) {
      this.queued = true;
      this.drawn = new Promise(requestAnimationFrame).then(() => {
        this.queued = false;
        this.view.draw(this.state());
      });
    }
    return this.drawn;
  }

  markScrubber() {
    const {index, parting, over = []} = this.clip;
    const mark = (frame, kind) => {
      const made = make('i');
      made.className = kind;
      made.style.left = `${100 * frame / Math.max(index.length - 1, 1)}%`;
      return made;
    };
    const parts = index.indexOf(parting?.step);
    this.part('marks').replaceChildren(
        ...over.map((frame) => mark(frame, 'over')),
        ...parts < 0 ? [] : [mark(parts, 'after')]);
    this.part('marked').textContent = parting?.text ??
        (over.length ? 'A red mark is a state that differs.' : '');
    this.part('parting').hidden = parts < 0;
  }

  writeLegend() {
    const {scene, finding, clip} = this, marked = this.view.marked(finding);
    const name = (geom) =>
        scene.geomNames[geom.id] + (geom.hull ? ' (convex hull)' : '');
    let keys = [['solid', scene.labels[0]]];
    if (finding?.pair) {
      keys = marked.map((geom, n) => [n ? 'second' : 'first', name(geom)]);
    } else if (marked.length) {
      keys.unshift(['first', finding.element]);
    }
    if (!finding?.pair) keys.push(['haze', `${scene.labels[1]}, where it differs`]);
    if (!finding?.pair && clip.parted?.some(Boolean)) {
      keys.push(['parted', 'its joint has parted']);
    }
    keys.push(['dot', `${scene.labels[0]} contact`]);
    keys.push(['diamond', `${scene.labels[1]} contact`]);
    this.part('legend').replaceChildren(...keys.map(([kind, text]) => {
      const item = make('li', make('i'), text);
      item.firstChild.className = kind;
      return item;
    }));
  }

  describe() {
    const {scene} = this, {clip, frame, finding, contacts} = this.state();
    const index = clip.index[frame], distance = clip.distance[frame];
    const time = clip.kind === 'rollout' ?
        `, ${(index * scene.timestep).toFixed(3)} s` : '';
    const some = clip.index.length < clip.total ?
        ` (${clip.index.length} of ${clip.total} kept)` : '';
    const world = clip.worlds ? `, world ${clip.worlds[frame]}` : '';
    this.part('frame').textContent =
        `${clip.unit} ${index}${time}${world}${some}`;
    this.part('remark').textContent = clip.remarks?.[frame] ?? '';
    const body = scene.bodyNames[clip.furthest[frame]];
    this.part('distance').textContent =
        !distance ? 'The geoms are in the same places.' :
        distance === Infinity ? `An engine has no pose for ${body}.` :
        `The geoms are up to ${metres(distance)} apart, at ${body}.`;

    const totals = clip.sides.map(({count}) => count[frame]);
    const known = totals.map((total) => total >= 0);
    const drawn = [0, 1].map((n) => contacts.filter((c) => c.side === n).length);
    const list = (counts) => counts.map((count, side) =>
        `${scene.labels[side]} ${known[side] ? count : 'unknown'}`).join(', ');
    let text = `Contacts: ${list(totals)}.`;
    if (finding?.pair) {
      text = `Contacts of this pair: ${list(drawn)}.`;
    } else if (drawn.some((count, side) => count < totals[side])) {
      text += ` Drawn: ${list(drawn)}, of the same pairs in both.`;
    }
    const twist = Math.max(0, ...contacts.map((each) => twistOf(each, contacts)));
    if (twist > SAME_TANGENT) {
      const degrees = THREE.MathUtils.radToDeg(twist).toFixed(0);
      text += ` The dashed lines are tangents, which are up to ${degrees}° apart.`;
    }
    this.part('counts').textContent = text;
    this.part('pairs').replaceChildren(
        ...contactRows(contacts, scene.labels, known));
  }
}
