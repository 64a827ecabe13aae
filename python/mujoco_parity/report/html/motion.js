// Tracks side by side, each in a view that follows it, under one scrubber.
'use strict';

class Motion {
  constructor(root, scenes) {
    this.part = (name) => root.querySelector(`.${name}`);
    this.ghosts = root.classList.contains('overlaid') ? scenes.slice(1) : [];
    this.ghosts.forEach(buildShapes);
    this.views = scenes.filter((scene) => !this.ghosts.includes(scene)).map((scene) => {
      const stage = root.querySelector('template').content.firstElementChild.cloneNode(true);
      this.part('grid').append(stage);
      stage.querySelector('canvas').setAttribute('aria-label', scene.label);
      const view = new View(stage, scene, () => this.redraw());
      view.label = stage.querySelector('.name');
      return view;
    });
    // all views turn and zoom together
    const aim = {azimuth: AZIMUTH, elevation: 0.35, zoom: 1};
    this.views.forEach((view) => view.aim = aim);
    this.duration = Math.max(...scenes.map(({clip}) => clip?.index.at(-1) ?? 0));
    this.part('scrubber').max = this.duration;
    this.part('scrubber').oninput = () => {
      this.pause();
      this.redraw();
    };
    this.part('play').onclick = () => this.playing ? this.pause() : this.play();
  }

  get time() {
    return this.part('scrubber').valueAsNumber;
  }

  /** Plays in real time. */
  async play() {
    const ended = () => this.time >= this.duration * (1 - 1e-6);
    const start = ended() ? 0 : this.time, began = performance.now();
    const token = this.playing = {};
    this.part('play').textContent = 'Pause';
    while (this.playing === token) {
      this.part('scrubber').value = start + (performance.now() - began) / 1000;
      await this.redraw();
      if (ended()) this.pause();
    }
  }

  pause() {
    this.playing = null;
    this.part('play').textContent = 'Play';
  }

  /** Draws once for any number of calls. */
  redraw() {
    return this.drawn ??= new Promise(requestAnimationFrame).then(() => {
      this.drawn = null;
      this.part('time').textContent = `${this.time.toFixed(2)} s`;
      this.views.forEach((view) => this.draw(view));
    });
  }

  /** A scene's label, which says so if its track is over. */
  label({clip, label}) {
    const end = clip?.index.at(-1) ?? 0;
    const isOver = !clip || this.time > end * (1 + 1e-6);
    return isOver ? `${label}, ended at ${end.toFixed(2)} s` : label;
  }

  frame(clip) {
    return clip.index.findLastIndex((time) => time <= this.time * (1 + 1e-6));
  }

  draw(view) {
    const names = this.ghosts.map((scene) => `in blue: ${this.label(scene)}`);
    view.label.textContent = [this.label(view.scene), ...names].join('; ');
    const ghosts = this.ghosts.filter(({clip}) => clip).flatMap(({clip, geoms}) =>
        geoms.filter((geom) => geom.radius && !geom.fixed).map((geom) => ({
          geom,
          shape: geom.shape,
          pose: poseOf(clip.sides[0], geom, this.frame(clip)),
        }))).filter(({pose}) => pose);
    const {clip} = view.scene;
    if (clip) view.draw({clip, frame: this.frame(clip), contacts: [], shows: {}, ghosts});
  }
}
