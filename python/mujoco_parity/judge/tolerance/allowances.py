"""Every reason why a sound float32 engine may differ.

In the equations, x is MuJoCo's value, eps is float32's epsilon, h the timestep,
table(x) the field's fixed tolerance, and r the radius of a pair's smaller geom.
docs/method.md says the same in words.
"""

from typing import NamedTuple, Self

import numpy as np

from mujoco_parity.core import compiled
from mujoco_parity.core.ledger import Allowance

# cc/judge/tolerance.h explains these, and has the codes of the first allowances
EPSILON: float = compiled.rules.EPSILON
SAFETY: float = compiled.rules.SAFETY
MOST_NOISE: float = compiled.rules.MOST_NOISE

ALL: list[Allowance] = []


def _define(name: str, fields: str, equation: str, cap: str) -> Allowance:
  ALL.append(Allowance(len(ALL), name, fields, equation, cap))
  return ALL[-1]


ROUNDING = _define(
  'rounding', 'all', 'k eps max(|x|, the terms summed into x)', 'k = 64'
)
EMULATED_SHADOW = _define(
  'emulated_shadow',
  'all',
  '8 |x from inputs moved by one float32 step - x|',
  "table(x) + 0.01 of the field's largest value in the state",
)
NATIVE_SHADOW = _define(
  'native_shadow',
  'all but contacts and rows',
  '8 |x in our float32 build - x in our float64 build|',
  'table(x)',
)
TABLE = _define(
  'table',
  "all under --tolerance=table; else those judged without the backend's inputs",
  'table(x) = absolute + relative |x|',
  'itself',
)
SOLVER_STOP = _define(
  'solver_stop',
  'qacc, qfrc_constraint',
  'table(x), if the extra cost is under '
  '10 max(opt.tolerance, 1e-6) meaninertia nv + 16 eps cost; a force may be '
  "off by its dof's inertia times the table's 0.1 of qacc",
  'itself',
)
SOLVER_DRIFT = _define(
  'solver_drift',
  'qfrc_constraint.given_qacc, efc_force, step.qvel, step.qpos',
  "0.01 table(the joint's or the state's largest force); in a step, 0.01 of "
  'unseen_solve',
  'itself',
)
UNSEEN_SOLVE = _define(
  'unseen_solve',
  'the next state and acceleration sensors, where their solve is not given',
  'h (table(qacc) + 256 eps |qacc|) in qvel, and table(qacc) of a sensor; '
  'without constraints, table(qacc) is 0',
  'itself',
)
HISTORY_CLOCK = _define(
  'history_clock',
  'step.time, step.history, sensordata',
  "twice how far float32 has put a history's times off the grid of timesteps",
  '0.02 h',
)
CONVEX_SEARCH = _define(
  'convex_search',
  'contact.dist, .normal, .pos and .frame of a convex pair, and its `normal` '
  'and `fromto` sensors',
  'd = 4 ccd_tolerance + 0.001 |dist| in depth, sqrt(2 d / r) in direction',
  '0.1 in direction',
)
PARALLEL_CAPSULES = _define(
  'parallel_capsules',
  'contact.normal, .pos and .frame of two capsules',
  "the depth's rounding / sin(the angle between the axes)^2, along the axes",
  "the longer capsule's half-length",
)
NEAR_CENTERS = _define(
  'near_centers',
  'contact.normal, .pos and .frame of a sphere or a capsule',
  "4 times the depth's rounding / |dist + the radii| in direction, since the "
  'normal is the difference of two points that far apart',
  '0.1 in direction',
)
TURNED_NORMAL = _define(
  'turned_normal',
  'contact.dist, .pos and .frame, where the normal itself is off by a',
  'R a^2, 2 R a and 4 a, where R is the radius of the pair',
  'a is a finding, or is accepted',
)
CONTACT_THRESHOLD = _define(
  'contact_threshold',
  'contact.count, efc.count',
  'any number that MuJoCo reaches from inputs moved by one float32 step',
  'those numbers',
)
CHAOS = _define(
  'chaos',
  'rollout.distance, rollout.tree_asleep',
  "0.001 in qpos, 10 times a shadow's distance, or any once a shadow is past "
  '0.001; sleep as in MuJoCo or a shadow, within 10 steps',
  'each step of the rollout must pass by itself',
)
SCATTER = _define(
  'scatter',
  'the steps of `reset` and `batch`; `inverse` and `gradient`',
  "8 times the change in the backend's own result when its state moves by one "
  'float32 step',
  "table(x) + 0.01 of the field's largest value in the state",
)
INVERSE_INERTIA = _define(
  'inverse_inertia',
  'the constants of `set_const` that are computed from M',
  '8 eps c |x|, where c is the largest product of the terms summed into a '
  "diagonal entry of M, and that entry of M's inverse",
  '0.01 |x|',
)
RAY_SLANT = _define(
  'ray_slant',
  'ray.dist, ray.normal',
  'd / cos(the angle to the normal) in distance and that / r in direction, '
  "where d = 16 eps (the largest coordinate + L^2 / r), L is the ray's length "
  "and r the geom's least radius of curvature; a flat face has no r",
  "table(x) + 0.01 of the geom's size, and 0.1 in direction",
)
RAY_EDGE = _define(
  'ray_edge',
  'ray.geom, ray.dist, ray.normal',
  'any hit that MuJoCo reaches when the geoms move by d of ray_slant',
  "a move of 0.01 of the geom's size",
)
FINITE_DIFFERENCE = _define(
  'finite_difference',
  'the derivatives of `gradient`',
  "twice the change in MuJoCo's differences from a step of 1e-6 to one of 1e-5 "
  'that curvature does not explain',
  'table(x) + 0.01 of the largest derivative by that input; past it, a kink',
)
TAIL = _define(
  'tail',
  'all but whole numbers',
  'over e tolerances in no more states than a share of 0.001 / e^3 explains',
  '8 tolerances',
)


class Tolerance(NamedTuple):
  """The tolerance of some numbers: the largest allowance that applies to each.

  Attributes:
    size: the tolerances.
    noise: the largest change that a shadow has shown, uncapped.
    source: the code of the allowance that set each.
  """

  size: np.ndarray
  noise: np.ndarray
  source: np.ndarray

  @classmethod
  def of(cls, found: np.ndarray) -> Self:
    """Takes an array of the Tolerance of cc/judge/tolerance.h."""
    return cls(*(found[name] for name in cls._fields))
