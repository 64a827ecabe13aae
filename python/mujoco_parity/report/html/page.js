// Shows one tab at a time, and connects its findings, plots and replay.
'use strict';

const ARRAYS = {
  f4: Float32Array,
  i2: Int16Array,
  i4: Int32Array,
  u1: Uint8Array,
  u2: Uint16Array,
  u4: Uint32Array,
};

function unpack(key, value) {
  if (typeof value?.base64 !== 'string') return value;
  const text = atob(value.base64), bytes = new Uint8Array(text.length);
  for (let n = 0; n < text.length; n++) bytes[n] = text.charCodeAt(n);
  return new ARRAYS[value.dtype](bytes.buffer);
}

const DATA = JSON.parse(document.getElementById('data').textContent, unpack);
const SECTIONS = [...document.querySelectorAll('.result')];
const MOTIONS = [...document.querySelectorAll('.motion')].map(
    (root) => new Motion(root, DATA.scenes[root.dataset.scene]));

function reveal(player) {
  player.root.scrollIntoView({block: 'start'});
}

function drawChart(element) {
  const figure = DATA.figures[element.dataset.figure], drawn = plot(element, figure);
  if (element.on && !element.listens) {
    element.listens = true;
    element.on('plotly_click', ({points: [point]}) => {
      const {player} = element.closest('.result') ?? {};
      if (player?.seek(figure.clip, point.x)) reveal(player);
    });
  }
  return drawn;
}

/** Draws all that is shown; `document.drawn` resolves once it is. */
function drawAll() {
  document.drawn = Promise.all([
    ...[...document.querySelectorAll('.chart')].map(drawChart),
    ...SECTIONS.map((section) => section.hidden || section.player?.redraw()),
    ...MOTIONS.map((motion) => motion.redraw()),
  ]);
}

function show(number) {
  MOTIONS.forEach((motion) => motion.pause());
  SECTIONS.forEach((section, each) => {
    section.player?.pause();
    section.hidden = each !== number;
    document.querySelector(`[data-result="${each}"]`)
        ?.closest('td').classList.toggle('current', each === number);
  });
  const section = SECTIONS[number], root = section?.querySelector('.replay');
  if (root && !section.player) {
    const cards = [...section.querySelectorAll('[data-finding]')].map(
        (button) => [Number(button.dataset.finding), button.closest('.finding')]);
    const scene = DATA.scenes[root.dataset.scene];
    section.player = new Player(root, scene, new Map(cards));
  }
  drawAll();
}

document.addEventListener('click', ({target}) => {
  const {result, finding} = target.dataset ?? {};
  if (result) {
    show(Number(result));
    SECTIONS[result].querySelector('h1')?.scrollIntoView({block: 'center'});
  }
  const {player} = target.closest?.('.result') ?? {};
  if (finding && player.jump(Number(finding))) reveal(player);
});
const DARK = matchMedia('(prefers-color-scheme: dark)');
DARK.onchange = drawAll;
// unlike the window's size, this also changes when a scroll bar appears
new ResizeObserver(drawAll).observe(document.querySelector('.question'));

show(DATA.first);
