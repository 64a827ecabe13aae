"""A result's replay as the data that the page's script reads."""

import base64
import itertools
from typing import Any

import mujoco
import numpy as np

from mujoco_parity.core import names
from mujoco_parity.core import results
from mujoco_parity.judge import drift
from mujoco_parity.report.html import replay as replay_lib
from mujoco_parity.report.html import shapes
from mujoco_parity.report.html import visible

_TRIANGLES = 20_000
_FEWEST_FRAMES = 40
_TITLES = {
  replay_lib.ROLLOUT: ('Rollout: each on its own course', 'step'),
  replay_lib.STATES: ('Judged states: both from the same state', 'state'),
  replay_lib.SUSPECTS: ("Level 3: both from the backend's state", 'step'),
}
_CORNERS = np.array(list(itertools.product((-1, 1), repeat=3)))


def build(result: results.Result, budget: int) -> dict[str, Any] | None:
  """Returns the scene, with frames of about `budget` bytes, if there is one."""
  detail = result._detail
  if detail is None or detail.replay is None or not detail.replay.clips:
    return None
  mjm, replay = detail.replay.mjm, detail.replay
  share = min(budget / max(sum(map(_bytes, replay.clips)), 1), 1)
  clips = [
    clip.thinned(max(round(share * len(clip.index)), _FEWEST_FRAMES))
    for clip in replay.clips
  ]
  return {
    'geoms': _geoms(mjm, replay.geoms, min(_TRIANGLES, budget // 40)),
    # a contact numbers the flexes after the geoms
    'geomNames': [names.name(mjm, 'geom', i) for i in range(mjm.ngeom)]
    + [f'flex {names.name(mjm, "flex", i)}' for i in range(mjm.nflex)],
    'bodyNames': [names.name(mjm, 'body', i) for i in range(mjm.nbody)],
    'heights': {
      int(field): _grid(shapes.heights(mjm, field))
      for field in _fields(mjm, replay.geoms).values()
    },
    'extent': float(mjm.stat.extent),
    'timestep': float(mjm.opt.timestep),
    'threshold': drift.THRESHOLD,
    'clips': [_clip(mjm, replay.geoms, clip) for clip in clips],
    'findings': [
      {
        'clip': replay_lib.place(result, finding),
        'index': int(finding.state),
        'element': finding.element,
        'geoms': visible.of(mjm, finding._locus),
        'contact': finding.stage == 'collision',
      }
      for finding in result.findings
    ],
  }


def _packed(array: np.ndarray, dtype: str = '<f4') -> dict[str, str]:
  with np.errstate(over='ignore'):
    raw = np.ascontiguousarray(array, dtype).tobytes()
  return {'dtype': dtype[1:], 'base64': base64.b64encode(raw).decode()}


def _grid(heights: np.ndarray) -> dict[str, Any]:
  return {'shape': heights.shape, 'z': _packed(heights)}


def _fields(mjm: mujoco.MjModel, geoms: np.ndarray) -> dict[int, int]:
  rough = geoms[mjm.geom_type[geoms] == int(mujoco.mjtGeom.mjGEOM_HFIELD)]
  return {int(geom): int(mjm.geom_dataid[geom]) for geom in rough}


def _geoms(
  mjm: mujoco.MjModel, geoms: np.ndarray, triangles: int
) -> list[dict[str, Any]]:
  solids = shapes.solids(mjm, geoms, triangles)
  shown, fields = set(visible.shown(mjm)), _fields(mjm, geoms)
  light = visible.colours(mjm)[:, :3].mean(axis=1)
  listed = []
  for geom in geoms.tolist():
    body = int(mjm.geom_bodyid[geom])
    mocap = mjm.body_mocapid[mjm.body_rootid[body]] >= 0
    entry = {
      'id': geom,
      'fixed': bool(mjm.body_weldid[body] == 0 and not mocap),
      'shown': geom in shown,
      'light': float(np.clip(np.nan_to_num(light[geom]), 0, 1)),
    }
    if geom in solids:
      vertices, faces = solids[geom]
      entry['radius'] = float(np.linalg.norm(vertices, axis=1).max())
      entry['vertices'] = _packed(vertices)
      entry['faces'] = _packed(faces, '<u2')
    elif geom in fields:
      entry['field'] = fields[geom]
      entry['size'] = mjm.hfield_size[fields[geom], :2].tolist()
    else:
      entry['size'] = mjm.geom_size[geom, :2].tolist()
    listed.append(entry)
  return listed


def _moving(side: replay_lib.Side) -> np.ndarray:
  """Returns which geoms have more than one pose."""
  still = (side.pos == side.pos[:1]).all(axis=(0, 2))
  return ~(still & (side.mat == side.mat[:1]).all(axis=(0, 2, 3)))


def _bytes(clip: replay_lib.Clip) -> int:
  """Returns about what a clip's frames take in the page."""
  poses = len(clip.index) * sum(_moving(side).sum() for side in clip.sides)
  contacts = sum((~np.isnan(s.contacts[:, :, 0])).sum() for s in clip.sides)
  return int(4 / 3 * (24 * poses + 36 * contacts))


def _clip(
  mjm: mujoco.MjModel, geoms: np.ndarray, clip: replay_lib.Clip
) -> dict[str, Any]:
  title, unit = _TITLES[clip.kind]
  distance = _distance(mjm, geoms, *clip.sides)
  owners = mjm.geom_bodyid[geoms]
  parted = np.zeros((len(distance), mjm.nbody), bool)
  frames, columns = np.nonzero(distance > drift.THRESHOLD)
  parted[frames, owners[columns]] = True
  if clip.kind == replay_lib.ROLLOUT:
    parted = np.logical_or.accumulate(parted)
  furthest = owners[distance.argmax(axis=1)] if len(geoms) else np.zeros(0)
  return {
    'kind': clip.kind,
    'title': title,
    'unit': unit,
    'total': clip.total,
    'index': clip.index.tolist(),
    'worlds': None if clip.worlds is None else clip.worlds.tolist(),
    'distance': _packed(distance.max(axis=1, initial=0)),
    'furthest': _packed(furthest, '<i4'),
    'parted': _packed(np.packbits(parted[:, owners], None, 'little'), '<u1'),
    'sides': [_side(side) for side in clip.sides],
  }


def _distance(
  mjm: mujoco.MjModel,
  geoms: np.ndarray,
  ours: replay_lib.Side,
  theirs: replay_lib.Side,
) -> np.ndarray:
  """Returns how far apart the corners of each geom's bounding box get."""
  box = mjm.geom_aabb[geoms].reshape(-1, 1, 6)
  corners = box[..., :3] + _CORNERS * box[..., 3:]
  corners[[shapes.is_ground(mjm, geom) for geom in geoms]] = 0
  with np.errstate(invalid='ignore', over='ignore'):
    apart = np.einsum('fgij,gcj->fgci', theirs.mat - ours.mat, corners)
    apart += (theirs.pos - ours.pos)[:, :, None]
    distance = np.linalg.norm(apart, axis=3).max(axis=2)
  return np.where(np.isnan(distance), np.inf, distance)


def _side(side: replay_lib.Side) -> dict[str, Any]:
  """Stores a pose a frame for the geoms that move, and one for the rest."""
  frames = np.where(_moving(side), len(side.pos), 1)
  kept = np.arange(len(side.pos)) < frames[:, None]
  axes = np.clip(np.nan_to_num(side.mat[..., :2]), -1, 1) * 32767
  used = ~np.isnan(side.contacts[:, :, 0])
  return {
    'start': _packed(np.cumsum([0, *frames]), '<i4'),
    'pos': _packed(side.pos.swapaxes(0, 1)[kept]),
    'axes': _packed(axes.round().transpose(1, 0, 3, 2)[kept], '<i2'),
    'contactStart': _packed(np.cumsum([0, *used.sum(axis=1)]), '<i4'),
    'contacts': _packed(side.contacts[used]),
    'count': _packed(side.ncon, '<i4'),
  }
