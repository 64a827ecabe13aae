"""MJWarp's make_data, reset_data, set_const, inverse, rays and jac."""

from collections.abc import Collection, Mapping, Sequence
import dataclasses

import mujoco_warp as mjw
import numpy as np
import warp as wp

from mujoco_parity.core import batch
from mujoco_parity.core import fields
from mujoco_parity.core.states import States
from mujoco_parity.engines import calls
from mujoco_parity.engines import interface
from mujoco_parity.engines.warp import data as warp_data
from mujoco_parity.engines.warp import engine as warp_engine
from mujoco_parity.engines.warp import private


def _arrays(d: mjw.Data, *names: str) -> batch.Batch:
  return {name: warp_data.host(getattr(d, name)) for name in names}


class Calls(calls.Calls):
  """MJWarp's own functions, on plain data."""

  engine: warp_engine.Backend

  def start(self, states: States) -> warp_engine.Engine:
    run = self.fresh(len(states))
    run.write(states.parts)
    return run

  def fresh(self, worlds: int) -> warp_engine.Engine:
    with self.engine._running():
      return warp_engine.Engine(self.engine, self.engine._new_data(worlds))

  def read(self, run: interface.Engine) -> batch.Batch:
    found = run.read(*fields.RESET, 'contact')
    found['contact'] = np.nansum(found['contact'], axis=1, dtype=float)
    return found | {'overflow': run.mishaps().overflow}

  def reset(self, run: interface.Engine, worlds: np.ndarray) -> None:
    run.reset(worlds)

  def per_world(self) -> Collection[str]:
    return [
      field.name
      for field in dataclasses.fields(mjw.Model)
      if tuple(getattr(field.type, 'shape', ()))[:1] == ('*',)
    ]

  def set_const(
    self,
    edits: Mapping[str, np.ndarray],
    states: States,
    constants: Collection[str],
  ) -> batch.Batch:
    count, per_world = len(states), self.per_world()
    d = self.start(states).d
    with self.engine._running():
      # batch every field, since set_const writes each world's row of the fields
      # that it derives
      m = mjw.put_model(self.engine.mjm, dict.fromkeys(per_world, count))
      if stat := getattr(m, 'stat', None):
        mean = self.engine.mjm.stat.meaninertia
        stat.meaninertia = wp.full(count, mean, dtype=float)
      for name, values in edits.items():
        warp_data.assign(getattr(m, name), values)
      mjw.set_const(m, d)

    found = {'meaninertia': warp_data.host(stat.meaninertia)} if stat else {}
    for name in constants:
      if isinstance(array := getattr(m, name, None), wp.array) and array.size:
        values = warp_data.host(array)
        shared = name not in per_world
        found[name] = np.tile(values.ravel(), (count, 1)) if shared else values
    return found

  def inverse(self, states: States, qacc: np.ndarray) -> batch.Batch:
    d = self.start(states).d
    warp_data.assign(d.qacc, qacc)
    d.qfrc_inverse.fill_(np.nan)
    with self.engine._running():
      mjw.inverse(self.engine._m, d)
    found = _arrays(d, 'qfrc_inverse', 'qfrc_constraint')
    return found | {'overflow': self.engine._room.overflow(d)}

  def rays(
    self, states: States, casts: Sequence[calls.Rays]
  ) -> tuple[batch.Batch, list[batch.Batch]]:
    m, d, found = self.engine._m, self.start(states).d, []
    with self.engine._running():
      mjw.kinematics(m, d)
      for pnt, vec, (groups, static, body) in casts:
        shape = pnt.shape[:2]
        hits = {
          'dist': wp.full(shape, np.nan, dtype=float),
          'geom': wp.full(shape, -1, dtype=int),
          'normal': wp.full(shape, wp.vec3(np.nan), dtype=wp.vec3),
        }
        mjw.rays(
          m,
          d,
          wp.array(pnt, dtype=wp.vec3),
          wp.array(vec, dtype=wp.vec3),
          private.geom_groups(groups or (-1,) * 6),
          static,
          wp.full(shape[1], body, dtype=int),
          *hits.values(),
        )
        found.append({name: each.numpy().copy() for name, each in hits.items()})
    turn = 'geom_xquat' if hasattr(d, 'geom_xquat') else 'geom_xmat'
    return _arrays(d, 'geom_xpos', turn), found

  def jacobians(self, states: States, points: np.ndarray) -> batch.Batch:
    m, d, found = self.engine._m, self.start(states).d, []
    with self.engine._running():
      mjw.kinematics(m, d)
      mjw.com_pos(m, d)
      for body in range(m.nbody):
        both = [wp.full((d.nworld, 3, m.nv), np.nan, dtype=float) for _ in 'pr']
        point = wp.array(points[:, body], dtype=wp.vec3)
        mjw.jac(m, d, *both, point, wp.full(d.nworld, body, dtype=int))
        found.append([each.numpy().copy() for each in both])
    jacp, jacr = np.transpose(found, (1, 2, 0, 4, 3))
    return {'jacp': jacp, 'jacr': jacr, **_arrays(d, 'cdof', 'subtree_com')}

  def capacities(self, states: States) -> dict[str, calls.Capacity]:
    # Nefc also counts the rows that do not fit.
    with self.engine._room.without_spare_rows():
      d = self.start(states).d
    with self.engine._running():
      plain = mjw.make_data(self.engine.mjm)
      mjw.forward(self.engine._m, d)
    contacts = np.bincount(warp_data.contact_worlds(d), minlength=1).max()
    # the broad phase's pairs share the contacts' capacity
    pairs = -(-int(d.ncollision.numpy()[0]) // d.nworld)
    return {
      'nconmax': calls.Capacity(plain.naconmax, max(int(contacts), pairs)),
      'njmax': calls.Capacity(plain.njmax, int(d.nefc.numpy().max())),
    }
