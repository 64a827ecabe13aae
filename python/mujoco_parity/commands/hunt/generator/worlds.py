"""Makes a batch of worlds whose models differ in some fields."""

from collections.abc import Sequence
import copy

import mujoco
import numpy as np

from mujoco_parity.commands.hunt.generator.scene import Group
from mujoco_parity.core import parameters
from mujoco_parity.core import worlds
from mujoco_parity.core.states import States
from mujoco_parity.engines.reference import constants
from mujoco_parity.io.recording import Recording

_WORLDS = 8
_SPREAD = 0.15  # the largest relative change of a value, either way
_FIELDS = (
  'body_mass body_inertia body_ipos body_pos jnt_pos jnt_stiffness jnt_range '
  'dof_armature dof_damping dof_frictionloss geom_friction geom_solref '
  'site_pos tendon_stiffness tendon_range actuator_gainprm actuator_biasprm '
  'actuator_gear actuator_ctrlrange eq_solref opt.gravity opt.timestep'
).split()

# These features leave the MJCF as it is.
GROUP = Group(
  'per world', dict.fromkeys(_FIELDS, lambda _: None), chance=0.15, count=4
)


def _factors(
  mjm: mujoco.MjModel, name: str, value: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
  """Returns a factor for each row, such that MJCF can state the outcome."""
  # one for each element, so that an inertia or a range stays valid
  shape = value.shape[:1] + (1,) * (value.ndim - 1)
  factors = 1 + rng.uniform(-1, 1, shape) * _SPREAD
  if name.startswith('dof_'):
    return factors[mjm.jnt_dofadr[mjm.dof_jntid]]
  if name == 'actuator_ctrlrange' and hasattr(mjm, 'actuator_ctrladr'):
    # the further controls of an actuator have attributes of their own
    factors[~np.isin(np.arange(mjm.nu), mjm.actuator_ctrladr)] = 1
  return factors


def recording(
  mjm: mujoco.MjModel,
  fields: Sequence[str],
  states: States,
  rng: np.random.Generator,
) -> Recording:
  """Splits states among worlds that each scale the fields differently."""
  each = [copy.copy(mjm) for _ in range(_WORLDS)]
  for own in each:
    for name in fields:
      value = np.asarray(parameters.get(own, name))
      parameters.put(own, name, value * _factors(mjm, name, value, rng))
    mujoco.mj_setConst(own, mujoco.MjData(own))
  edits = {}
  for name in (*fields, *constants.KEPT):
    values = np.array([worlds.field(own, name) for own in each])
    if (values != worlds.field(mjm, name)).any():
      rounded = values.astype(np.float32).astype(float)
      edits[name] = worlds.Edit(np.arange(values.shape[1]), rounded)
  times = len(states) // _WORLDS
  parts = {
    name: values[: times * _WORLDS].reshape(times, _WORLDS, -1)
    for name, values in states.parts.items()
    if values.size
  }
  return Recording(parts, np.arange(times), np.zeros(times, int), edits)
