// Draws the figures of charts.py in the page's colours, and labels their points.
'use strict';

const LABEL = {letter: 7.5, height: 14, point: 6};  // pixels

/** A copy in which each colour that names one of the style sheet has its value. */
function coloured(value, isColour = false) {
  if (Array.isArray(value)) return value.map((item) => coloured(item, isColour));
  if (value && typeof value === 'object') {
    return Object.fromEntries(Object.entries(value).map(
        ([key, item]) => [key, coloured(item, key.includes('color'))]));
  }
  const name = isColour && /^var\((.*)\)$/.exec(value)?.[1];
  return name ? themed(name) : value;
}

/**
 * Sets each label in the nearest free place around its point, with a line to
 * it. One for which there is no room is left out, so the first matter most.
 */
function placeLabels(element, labels) {
  const {xaxis, yaxis} = element._fullLayout;
  const points = labels.map(({x, y}) => [xaxis.d2p(x), yaxis.d2p(y)]);
  const taken = points.map(([x, y]) => [x, y, LABEL.point, LABEL.point]);
  const isFree = ([x, y, w, h]) =>
      x > w && x < xaxis._length - w && y > h && y < yaxis._length - h &&
      taken.every((box) => Math.abs(box[0] - x) >= box[2] + w ||
                      Math.abs(box[1] - y) >= box[3] + h);
  const offsets = [17, 30, 44, 58].flatMap((reach) =>
      [3, 2, 4, 1, 5, 0, 6, 9, 10, 8, 11, 7].map((hour) => [
        reach * Math.cos(hour * Math.PI / 6),
        -reach * Math.sin(hour * Math.PI / 6),
      ]));
  return labels.flatMap(({x, y, text}, n) => {
    const half = [LABEL.letter * text.length / 2 + 2, LABEL.height / 2 + 2];
    const box = ([dx, dy]) => [points[n][0] + dx, points[n][1] + dy, ...half];
    const offset = offsets.find((each) => isFree(box(each)));
    if (!offset) return [];
    taken.push(box(offset));
    return [{
      x: xaxis.d2l(x), y: yaxis.d2l(y), text, ax: offset[0], ay: offset[1],
      arrowhead: 0, arrowwidth: 1, arrowcolor: themed('--grey'), borderpad: 0,
      standoff: 4,
    }];
  });
}

/** Draws a figure, and again whenever its width or the colours have changed. */
async function plot(element, figure) {
  const look = `${element.clientWidth} ${themed('--card')}`;
  if (!element.clientWidth || element.look === look) return;
  element.look = look;
  const {data, layout} = coloured(figure);
  layout.width = element.clientWidth;
  await Plotly.react(element, data, layout, {displayModeBar: false});
  if (figure.labels) {
    const annotations = placeLabels(element, figure.labels);
    await Plotly.relayout(element, {annotations});
  }
}
