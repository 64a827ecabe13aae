"""The table of features, and the model that a choice of them makes."""

from collections.abc import Container, Iterable
import dataclasses
import pathlib
from typing import Self
import zlib

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.commands.hunt.generator import actuators
from mujoco_parity.commands.hunt.generator import mechanics
from mujoco_parity.commands.hunt.generator import robots
from mujoco_parity.commands.hunt.generator import scene as scene_lib
from mujoco_parity.commands.hunt.generator import sensors
from mujoco_parity.commands.hunt.generator import shapes
from mujoco_parity.commands.hunt.generator import worlds
from mujoco_parity.core import states as states_lib
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.io import models
from mujoco_parity.tasks import seeded

# in the order in which they are applied: a sensor needs what it reads
GROUPS = (
  *shapes.GROUPS,
  *mechanics.GROUPS,
  *actuators.GROUPS,
  *sensors.GROUPS,
  worlds.GROUP,
)
FEATURES = {
  f'{group.name}: {name}': (group, name)
  for group in GROUPS
  for name in group.edits
}

_DRAWS = 4  # attempts at random numbers for a well-conditioned model
_SETTLING = 0.2  # seconds from the first pose to the keyframe
_TRIAL = 0.6  # seconds for which a model must be calm
_FASTEST = 60.0  # m/s or rad/s
_GENTLY = 0.1  # of a robot's range of controls, which can fling it about
_WORST_CONDITION = 1e5  # of the mass matrix


class UnfitError(Exception):
  """The features make no valid, well-conditioned model; the text says why."""


@dataclasses.dataclass(frozen=True)
class Recipe:
  """All that decides a model, given the version of MuJoCo."""

  seed: int
  number: int
  features: tuple[str, ...]
  robot: str | None = None  # the file of its skeleton, if that is a real robot

  def having(self, features: Iterable[str]) -> Self:
    return dataclasses.replace(self, features=tuple(features))

  def without(self, features: Container[str]) -> Self:
    return self.having(each for each in self.features if each not in features)

  def rng(self, purpose: str, draw: int = 0) -> np.random.Generator:
    """Returns random numbers that do not depend on the other features."""
    key = zlib.crc32(purpose.encode())
    return np.random.default_rng([self.seed, self.number, draw, key])

  @property
  def per_world(self) -> list[str]:
    """The fields that are to differ from world to world."""
    rows = (FEATURES[feature] for feature in self.features)
    return [name for group, name in rows if group is worlds.GROUP]


def _written(
  recipe: Recipe, draw: int
) -> tuple[scene_lib.Scene, mujoco.MjModel]:
  rng = recipe.rng('skeleton', draw)
  try:
    with models.quiet():
      robot = recipe.robot
      scene = robots.Scene(rng, robot) if robot else scene_lib.Scene(rng)
      for feature, (group, name) in FEATURES.items():
        if feature in recipe.features:
          scene.rng = recipe.rng(feature, draw)
          group.edits[name](scene)
      mjm = mujoco.MjModel.from_xml_string(scene.text())
      mujoco.mj_step(mjm, mujoco.MjData(mjm))
  except (ValueError, mujoco.FatalError) as error:
    raise UnfitError(errors.one_line(error)) from error
  except LookupError as error:
    if not recipe.robot:
      raise
    raise UnfitError('the robot has no element to give it to') from error
  is_rk4 = mjm.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4
  if is_rk4 and pipeline.sleeps(mjm):  # by its manual; it raises no error
    raise UnfitError('MuJoCo does not support sleeping under RK4')
  return scene, mjm


def compiled(recipe: Recipe) -> mujoco.MjModel:
  """Returns a model with the features, which may not be well-conditioned."""
  return _written(recipe, 0)[1]


def text(recipe: Recipe) -> str:
  """Returns the MJCF of a well-conditioned model, or raises UnfitError."""
  if recipe.robot and not recipe.features:
    return pathlib.Path(recipe.robot).read_text('utf-8')
  for draw in range(_DRAWS):
    try:
      scene, mjm = _written(recipe, draw)
      with models.quiet():
        key = _settled(mjm, scene, recipe.rng('keyframe', draw))
    except (UnfitError, mujoco.FatalError) as error:
      why = errors.one_line(error)
    else:
      scene_lib.child(scene_lib.child(scene.root, 'keyframe'), 'key', **key)
      return scene.text()
  raise UnfitError(why)


def _settled(
  mjm: mujoco.MjModel, scene: scene_lib.Scene, rng: np.random.Generator
) -> dict[str, np.ndarray]:
  """Returns a state in which things move and touch, if the model stays calm."""
  mjd, key = mujoco.MjData(mjm), {}
  is_robot = isinstance(scene, robots.Scene)
  for name, values in scene.home.items():
    getattr(mjd, name)[: len(values)] = values
  start = states_lib.States.from_data([mjd])
  mjd.qvel = 0.2 * rng.normal(size=mjm.nv)
  steps = round(_TRIAL / mjm.opt.timestep)
  plan = seeded.controls(mjm, start, steps, rng, _GENTLY if is_robot else 1)
  for ctrl in plan.parts.get('ctrl', np.zeros((steps, 0))):
    mjd.ctrl = ctrl
    mujoco.mj_step(mjm, mjd)
    if mjd.warning.number.any() or not np.abs(mjd.qvel).max() < _FASTEST:
      raise UnfitError('it is unstable in MuJoCo')
    if mjd.time <= _SETTLING:
      key = {'qpos': mjd.qpos.copy(), 'qvel': mjd.qvel.copy()}
  if is_robot:  # its conditioning is what its users have
    return key | {'ctrl': start['ctrl'][0]} if mjm.nu else key
  mass = np.zeros((mjm.nv, mjm.nv))
  for row, unit in zip(mass, np.eye(mjm.nv), strict=True):
    mujoco.mj_mulM(mjm, mjd, row, unit)
  if np.linalg.cond(mass) > _WORST_CONDITION:
    raise UnfitError('its mass matrix is ill-conditioned')
  return key
