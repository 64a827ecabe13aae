// A frame's contacts: their markers, which lie over all shapes, and their table.
'use strict';

const MOST_PAIRS = 8;  // in the table
const CONTACT = 12;  // numbers in a row of contacts.py
const SAME_TANGENT = 0.01;  // radians

function metres(value) {
  const size = Math.abs(value);
  if (!Number.isFinite(value)) return 'not a number';
  const [scale, unit] = size >= 1 || !size ? [1, 'm'] :
      size >= 1e-3 ? [1e3, 'mm'] : size >= 1e-6 ? [1e6, 'µm'] : [1e9, 'nm'];
  return `${Number((value * scale).toPrecision(3))} ${unit}`;
}

/** An element with children, of which strings stay text. */
function make(name, ...children) {
  const made = document.createElement(name);
  made.append(...children);
  return made;
}

/** Both engines' contacts in a frame; only those of a pair, if one is given. */
function contactsOf(scene, clip, frame, pair) {
  return clip.sides.flatMap(({contactStart, contacts}, side) => {
    const found = [];
    for (let n = contactStart[frame]; n < contactStart[frame + 1]; n++) {
      const row = contacts.subarray(CONTACT * n, CONTACT * (n + 1));
      const [one, other, dist] = row;
      if (pair && (one !== pair[0] || other !== pair[1])) continue;
      const name = `${scene.geomNames[one]}|${scene.geomNames[other]}`;
      const [pos, normal, tangent] = [3, 6, 9].map((at) => vector(row.subarray(at)));
      found.push({side, name, dist, pos, normal, tangent});
    }
    return found;
  });
}

/** The other engine's nearest contact of the same pair, if it has one. */
function partnerOf(contact, contacts) {
  const away = (other) => other.pos.distanceTo(contact.pos);
  return contacts
      .filter(({side, name}) => side !== contact.side && name === contact.name)
      .sort((a, b) => away(a) - away(b))[0];
}

/** The angle between two engines' tangents. Friction ignores their sign. */
function twistOf(contact, contacts) {
  const angle = partnerOf(contact, contacts)?.tangent.angleTo(contact.tangent) ?? 0;
  return Math.min(angle, Math.PI - angle);
}

/** Where to zoom in: on the contact that the engines differ in the most. */
function focusOf(contacts) {
  const gap = (contact) => {
    const other = partnerOf(contact, contacts);
    if (!other) return 1;
    return other.pos.distanceTo(contact.pos) + Math.abs(other.dist - contact.dist) +
        0.01 * (other.normal.angleTo(contact.normal) + twistOf(contact, contacts));
  };
  const sound = contacts.filter(({pos}) => isSound(pos));
  return sound.sort((a, b) => gap(b) - gap(a))[0]?.pos;
}

/**
 * Draws a dot or a diamond and a normal for each, and a dashed tangent where
 * the engines' differ. Returns where they are.
 */
function drawContacts(context, contacts, camera, colours, size) {
  const markers = contacts.flatMap((contact) => {
    const at = isSound(contact.pos) && onCanvas(contact.pos, camera);
    const twisted = twistOf(contact, contacts) > SAME_TANGENT;
    return at ? [{...contact, at, twisted}] : [];
  });
  const stroke = (colour, width) => {
    for (const [style, more] of [[colours.halo, 2], [colour, 0]]) {
      [context.strokeStyle, context.lineWidth] = [style, width + more];
      context.stroke();
    }
  };
  // the backend's go first and are larger, so that both show where they agree
  const ordered = [...markers].reverse();
  for (const {side, pos, normal, tangent, twisted, at} of ordered) {
    const length = camera.radius * size * (side ? 0.06 : 0.042);
    for (const axis of twisted ? [tangent, normal] : [normal]) {
      const isTangent = axis === tangent;
      const tip = pos.clone().addScaledVector(axis, length * (isTangent ? 1.5 : 1));
      context.setLineDash(isTangent ? [6, 4] : []);
      context.beginPath();
      context.moveTo(...at);
      context.lineTo(...onCanvas(tip, camera) ?? at);
      stroke(colours.sides[side], size / 2.5);
    }
  }
  for (const {side, at: [x, y]} of ordered) {
    context.beginPath();
    if (side) {
      for (const [dx, dy] of [[1, 0], [0, 1], [-1, 0], [0, -1]]) {
        context.lineTo(x + 2.2 * size * dx, y + 2.2 * size * dy);
      }
      context.closePath();
    } else {
      context.arc(x, y, 0.7 * size, 0, 2 * Math.PI);
      context.fillStyle = colours.sides[0];
    }
    stroke(colours.sides[side], size / 2.2);
    if (!side) context.fill();
  }
  return markers;
}

/** The rows of a table with each pair's count and deepest `dist`, by engine. */
function contactRows(contacts, labels, known) {
  const pairs = new Map();
  for (const {side, name, dist} of contacts) {
    if (!pairs.has(name)) pairs.set(name, [[], []]);
    pairs.get(name)[side].push(dist);
  }
  const differs = ([one, other]) =>
      known.every(Boolean) && one.length !== other.length;
  const sorted = [...pairs].sort((a, b) => differs(b[1]) - differs(a[1]));
  const rows = sorted.slice(0, MOST_PAIRS).map(([name, sides]) => {
    const cells = sides.map((dists, side) => {
      if (!dists.length) return make('td', known[side] ? 'none' : 'unknown');
      const deepest = metres(dists.reduce((a, b) => Math.min(a, b)));
      return make('td', make('b', dists.length), `, ${deepest}`);
    });
    const row = make('tr', make('td', name), ...cells);
    row.classList.toggle('unequal', differs(sides));
    return row;
  });
  if (pairs.size > MOST_PAIRS) {
    rows.push(make('tr', make('td', `and ${pairs.size - MOST_PAIRS} more`)));
  }
  const head = ['pair: count, least dist', ...labels].map((t) => make('th', t));
  return rows.length ? [make('tr', ...head), ...rows] : [];
}
