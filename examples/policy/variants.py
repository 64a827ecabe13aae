"""Writes variants of the walker: two with a fault, and two on rough ground.

Usage: python examples/policy/variants.py FOLDER
"""

import pathlib
import sys

import mujoco
import numpy as np

_WALKER = pathlib.Path(__file__).with_name('walker.xml')
_BUMP = 0.015  # metres


def slippery(spec):
  """Takes 10% off the friction."""
  for geom in spec.geoms:
    geom.friction[0] *= 0.9


def weak(spec):
  """Takes 10% off the gain of the servos."""
  for actuator in spec.actuators:
    actuator.gainprm[0] *= 0.9
    actuator.biasprm[1] *= 0.9


def height_field(spec):
  """Replaces the floor by random heights, 20 cm apart."""
  heights = np.random.default_rng(0).random((21, 41))
  spec.add_hfield(
    name='ground',
    size=[4, 2, _BUMP, 0.1],
    nrow=heights.shape[0],
    ncol=heights.shape[1],
    userdata=heights.ravel(),
  )
  floor = spec.geom('floor')
  floor.type, floor.hfieldname = mujoco.mjtGeom.mjGEOM_HFIELD, 'ground'
  floor.pos = [3, 0, -_BUMP / 2]


def boxes(spec):
  """Lays planks across the way."""
  for number in range(6):
    spec.worldbody.add_geom(
      name=f'plank_{number}',
      type=mujoco.mjtGeom.mjGEOM_BOX,
      size=[0.08, 2, 0.05],
      pos=[0.5 + 0.4 * number, 0, _BUMP - 0.05],
      conaffinity=1,
    )


def made(change):
  """Returns the walker's spec after one of the changes above."""
  spec = mujoco.MjSpec.from_file(str(_WALKER))
  change(spec)
  return spec


def main(folder):
  folder.mkdir(parents=True, exist_ok=True)
  for change in (slippery, weak, height_field, boxes):
    # to_xml would round every other number too
    path = folder / f'{change.__name__}.mjb'
    mujoco.mj_saveModel(made(change).compile(), str(path))


if __name__ == '__main__':
  if len(sys.argv) != 2:
    sys.exit(__doc__)
  main(pathlib.Path(sys.argv[1]))
