"""MJX's part of a reproducer script."""

from typing import Any

import mujoco

from mujoco_parity.engines import scripts


class Writer(scripts.Writer):
  sections = scripts.sections(__file__)
  modules = ('jax', 'mujoco_warp', 'scipy', 'trimesh', 'warp')

  def slots(
    self, name: str, mjm: mujoco.MjModel, options: scripts.Options
  ) -> dict[str, Any]:
    scopes = [f'jax.enable_x64({name == "mjx64"})']
    if precision := options.extra.get('matmul_precision'):
      scopes.append(f'jax.default_matmul_precision({precision!a})')
    if (options.device or '').lower() == 'cpu':
      scopes.append("jax.default_device(jax.devices('cpu')[0])")
    return {'scopes': ', '.join(scopes)}
