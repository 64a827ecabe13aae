// Shows one result at a time, and connects its findings, plots and replay.
'use strict';

const ARRAYS = {
  f4: Float32Array,
  i2: Int16Array,
  i4: Int32Array,
  u1: Uint8Array,
  u2: Uint16Array,
};

function unpack(key, value) {
  if (typeof value?.base64 !== 'string') return value;
  const text = atob(value.base64), bytes = new Uint8Array(text.length);
  for (let n = 0; n < text.length; n++) bytes[n] = text.charCodeAt(n);
  return new ARRAYS[value.dtype](bytes.buffer);
}

const DATA = JSON.parse(document.getElementById('data').textContent, unpack);
const SECTIONS = [...document.querySelectorAll('.result')];

function plot(element, player) {
  if (element.data) return;
  const {data, layout, clip} = DATA.figures[element.dataset.figure];
  Plotly.newPlot(element, data, layout, CONFIG);
  element.on('plotly_click', ({points}) => player?.seek(clip, points.at(-1).x));
}

function show(number) {
  SECTIONS.forEach((section, each) => {
    if (each !== number && !section.hidden) section.player?.hide();
    section.hidden = each !== number;
    document.querySelector(`[data-result="${each}"]`)
        ?.closest('tr').classList.toggle('current', each === number);
  });
  const section = SECTIONS[number], root = section?.querySelector('.replay');
  if (root) {
    section.player ??= new Player(root, DATA.scenes[root.dataset.scene]);
    section.player.update();
  }
  section?.querySelectorAll('.chart').forEach((c) => plot(c, section.player));
}

document.addEventListener('click', ({target}) => {
  const {result, finding} = target.dataset ?? {};
  if (result) show(Number(result));
  if (finding) target.closest('.result').player.jump(Number(finding));
});

document.querySelectorAll('main > figure .chart').forEach((each) => plot(each));
show(Math.max(SECTIONS.findIndex((s) => s.querySelector('h1 .differs')), 0));
