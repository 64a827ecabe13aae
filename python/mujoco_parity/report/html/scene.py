"""A result's replay as the data that the page's script reads."""

import base64
from collections.abc import Collection, Mapping
import dataclasses
import itertools
from typing import Any

import mujoco
import numpy as np

from mujoco_parity.core import elements
from mujoco_parity.core import names
from mujoco_parity.core import results
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.report import document
from mujoco_parity.report.html import contacts
from mujoco_parity.report.html import frames
from mujoco_parity.report.html import replay as replay_lib
from mujoco_parity.report.html import shapes
from mujoco_parity.report.html import visible

_TRIANGLES = 50_000
_FEWEST_FRAMES = 40
_POSE_BYTES, _CONTACT_BYTES = 32, 64  # in base64
_BONE_RADIUS = 0.05  # of the usual length
_TITLES = {
  frames.ROLLOUT: ('Rollout: each on its own course', 'step'),
  frames.STATES: ('Judged states: both in the same state', 'state'),
  frames.SUSPECTS: ("A finding's state: both in it", 'step'),
}
_CORNERS = np.array(list(itertools.product((-1, 1), repeat=3)))


def fitted(
  result: results.Result, replay: replay_lib.Replay, budget: int
) -> replay_lib.Replay:
  """Returns the replay with frames of about `budget` bytes."""
  share = min(budget / max(sum(map(_bytes, replay.clips)), 1), 1)
  clips = []
  for clip in replay.clips:
    most = max(round(share * len(clip.index)), _FEWEST_FRAMES)
    clips.append(clip.only(frames.choose(result, clip.kind, clip.index, most)))
  return dataclasses.replace(replay, clips=tuple(clips))


def build(
  result: results.Result, replay: replay_lib.Replay, budget: int
) -> dict[str, Any]:
  """Returns the scene; a smaller `budget` gives it coarser shapes."""
  mjm = replay.mjm
  findings = [
    {
      'clip': frames.place(result, finding),
      'index': int(finding.state),
      'element': finding.element,
      'geoms': visible.of(mjm, finding.where.locus, replay.drawing.bones),
      'pair': visible.pair(mjm, finding.where.locus),
    }
    for finding in result.findings
  ]
  pairs = (
    visible.pair(mjm, finding.where.locus) for finding in result.findings
  )
  colliding = {geom for pair in pairs for geom in pair or ()}
  return _model(mjm, replay.drawing, budget, colliding) | {
    'labels': frames.labels(result),
    # a contact numbers the flexes after the geoms
    'geomNames': [names.name(mjm, 'geom', i) for i in range(mjm.ngeom)]
    + [f'flex {names.name(mjm, "flex", i)}' for i in range(mjm.nflex)],
    'bodyNames': [names.name(mjm, 'body', i) for i in range(mjm.nbody)],
    'timestep': float(mjm.opt.timestep),
    'clips': [_clip(result, replay, clip) for clip in replay.clips],
    'findings': findings,
  }


def of_track(track: document.Track, budget: int) -> dict[str, Any]:
  """Returns the scene of a track, posed by MuJoCo, until it blows up."""
  lost = np.flatnonzero(~replay_lib.is_sound(track.states))
  states = track.states.take(slice(lost[0] if len(lost) else None))
  mjm = track.states.model(track.mjm)
  drawing = visible.drawing(mjm)
  most = max(budget // (_POSE_BYTES * max(len(drawing), 1)), _FEWEST_FRAMES)
  clip = None
  if count := len(states := states.spaced(most)):
    engine = evaluator.installed(track.mjm)
    found = pipeline.constraints(engine, states, *drawing.fields)
    pos, mat = drawing.poses(found, count)
    side = replay_lib.Side(
      pos, mat, [contacts.NONE] * count, np.full(count, -1)
    )
    times = states['time'][:, 0] - states['time'][0, 0]
    clip = {
      'kind': frames.ROLLOUT,
      'index': times.tolist(),
      'sides': [_side(side)],
    }
  return _model(mjm, drawing, budget, ()) | {'label': track.label, 'clip': clip}


def _model(
  mjm: mujoco.MjModel,
  drawing: visible.Drawing,
  budget: int,
  colliding: Collection[int],
) -> dict[str, Any]:
  """Returns the shapes; `colliding` geoms also get one for a close view."""
  triangles = min(_TRIANGLES, budget // 40)
  geoms = _geoms(mjm, drawing.geoms, triangles, colliding)
  return {
    'geoms': geoms + _bones(drawing.bones),
    'heights': {
      int(field): _grid(shapes.heights(mjm, field))
      for field in _fields(mjm, drawing.geoms).values()
    },
    'extent': float(mjm.stat.extent),
  }


def _bones(bones: Mapping[int, np.ndarray]) -> list[dict[str, Any]]:
  lengths = {
    b: float(np.linalg.norm(e, axis=1).max()) for b, e in bones.items()
  }
  radius = _BONE_RADIUS * float(np.median([*lengths.values()] or [0]))
  return [
    {
      'id': -body,
      'fixed': False,
      'shown': True,
      'light': 0.5,
      'radius': lengths[body],
      'shape': _shape(*shapes.bones(ends, radius)),
    }
    for body, ends in bones.items()
  ]


def _packed(array: np.ndarray, dtype: str = '<f4') -> dict[str, str]:
  with np.errstate(over='ignore'):
    raw = np.ascontiguousarray(array, dtype).tobytes()
  return {'dtype': dtype[1:], 'base64': base64.b64encode(raw).decode()}


def _grid(heights: np.ndarray) -> dict[str, Any]:
  return {'shape': heights.shape, 'z': _packed(heights)}


def _fields(mjm: mujoco.MjModel, geoms: np.ndarray) -> dict[int, int]:
  rough = geoms[mjm.geom_type[geoms] == int(mujoco.mjtGeom.mjGEOM_HFIELD)]
  return {int(geom): int(mjm.geom_dataid[geom]) for geom in rough}


def _shape(vertices: np.ndarray, faces: np.ndarray) -> dict[str, Any]:
  wide = len(vertices) >= 0xFFFF
  return {
    'vertices': _packed(vertices),
    'faces': _packed(faces, '<u4' if wide else '<u2'),
  }


def _geoms(
  mjm: mujoco.MjModel,
  geoms: np.ndarray,
  triangles: int,
  colliding: Collection[int],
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
      entry['radius'] = float(np.linalg.norm(solids[geom][0], axis=1).max())
      entry['shape'] = _shape(*solids[geom])
      entry['flat'] = shapes.is_mesh(mjm, geom)
      if geom in colliding:
        entry['collider'] = _shape(*shapes.collider(mjm, geom))
        entry['hull'] = shapes.has_hull(mjm, geom)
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
  listed = sum(len(rows) for side in clip.sides for rows in side.contacts)
  return int(_POSE_BYTES * poses + _CONTACT_BYTES * listed)


def _clip(
  result: results.Result, replay: replay_lib.Replay, clip: replay_lib.Clip
) -> dict[str, Any]:
  mjm, drawing = replay.mjm, replay.drawing
  title, unit = _TITLES[clip.kind]
  distance = _distance(mjm, drawing, *clip.sides)
  owners = drawing.owners(mjm)
  furthest = owners[distance.argmax(axis=1)] if len(drawing) else np.zeros(0)
  described = {
    'kind': clip.kind,
    'title': title,
    'unit': unit,
    'total': clip.total,
    'index': clip.index.tolist(),
    'worlds': None if clip.worlds is None else clip.worlds.tolist(),
    'distance': _packed(distance.max(axis=1, initial=0)),
    'furthest': _packed(furthest, '<i4'),
    'sides': [_side(side) for side in clip.sides],
  }
  if clip.kind == frames.ROLLOUT:
    return described | _rollout(result, mjm, owners, clip.index)
  if clip.kind == frames.STATES:
    return described | _judged(result, clip.index)
  return described


def _rollout(
  result: results.Result,
  mjm: mujoco.MjModel,
  owners: np.ndarray,
  steps: np.ndarray,
) -> dict[str, Any]:
  """Returns where the rollouts part, and in each frame which geoms have."""
  assert result.detail is not None
  tracks, parting = result.detail.tracks, frames.parting(result)
  ours, theirs = (tracks[k]['qpos'][steps] for k in ('reference', 'backend'))
  with np.errstate(invalid='ignore', over='ignore'):
    apart = np.abs(ours - theirs)
  apart[np.isnan(apart)] = np.inf
  joints = np.maximum.reduceat(apart, mjm.jnt_qposadr, axis=1)
  later = steps > (np.inf if parting.step is None else parting.step)
  parted = np.zeros((len(steps), mjm.nbody), bool)
  rows, columns = np.nonzero((joints > parting.threshold) & later[:, None])
  parted[rows, mjm.jnt_bodyid[columns]] = True
  # a body without a joint is a part of the one that it is welded to
  parted = parted[:, mjm.body_weldid[owners]]

  def remark(row: np.ndarray) -> str:
    if not row.any():
      return 'qpos is the same.'
    joint = elements.describe(mjm, 'joint', int(row.argmax())).text
    if np.isinf(row.max()):
      return f'qpos is not finite, in {joint}.'
    return f'qpos differs by up to {row.max():.2g}, in {joint}.'

  return {
    'parting': parting._asdict(),
    'parted': _packed(np.packbits(parted, None, 'little'), '<u1'),
    'remarks': [remark(row) for row in joints],
  }


def _judged(result: results.Result, states: np.ndarray) -> dict[str, Any]:
  """Returns which states have a finding, and in which stages."""
  errors = frames.errors(result)
  over = [
    [stage for stage, error in errors.items() if error[state] > 1]
    for state in states
  ]
  return {
    'over': [frame for frame, stages in enumerate(over) if stages],
    'remarks': [
      f'This state differs in {", ".join(stages)}.'
      if stages
      else 'This state has no finding.'
      for stages in over
    ],
  }


def _distance(
  mjm: mujoco.MjModel,
  drawing: visible.Drawing,
  ours: replay_lib.Side,
  theirs: replay_lib.Side,
) -> np.ndarray:
  """Returns how far apart the corners of each geom's bounding box get."""
  box = np.zeros((len(drawing), 1, 6))  # a bone counts by its origin
  for part, geom in enumerate(drawing.geoms):
    if not shapes.is_ground(mjm, geom):
      box[part] = mjm.geom_aabb[geom]
  corners = box[..., :3] + _CORNERS * box[..., 3:]
  with np.errstate(invalid='ignore', over='ignore'):
    apart = np.einsum('fgij,gcj->fgci', theirs.mat - ours.mat, corners)
    apart += (theirs.pos - ours.pos)[:, :, None]
    distance = np.linalg.norm(apart, axis=3).max(axis=2)
  return np.where(np.isnan(distance), np.inf, distance)


def _side(side: replay_lib.Side) -> dict[str, Any]:
  """Stores a pose a frame for the geoms that move, and one for the rest."""
  counts = np.where(_moving(side), len(side.pos), 1)
  kept = np.arange(len(side.pos)) < counts[:, None]
  axes = np.clip(np.nan_to_num(side.mat[..., :2]), -1, 1) * 32767
  return {
    'start': _packed(np.cumsum([0, *counts]), '<i4'),
    'pos': _packed(side.pos.swapaxes(0, 1)[kept]),
    'axes': _packed(axes.round().transpose(1, 0, 3, 2)[kept], '<i2'),
    'contactStart': _packed(np.cumsum([0, *map(len, side.contacts)]), '<i4'),
    'contacts': _packed(np.concatenate(side.contacts)),
    'count': _packed(side.ncon, '<i4'),
  }
