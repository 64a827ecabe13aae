"""The one table of the settings that are worth trying on a model.

`align` searches it for a remedy. A finding's needs are looked for in it, and
the causes take their experiments from it.
"""

from collections.abc import Callable
import enum
from typing import NamedTuple

import mujoco

from mujoco_parity.core import change as change_lib
from mujoco_parity.core import results
from mujoco_parity.core.change import Change
from mujoco_parity.engines import backend

LIMITS = ('opt.iterations', 'opt.ls_iterations', 'opt.ccd_iterations')
MARGINS = ('geom_margin', 'geom_gap', 'pair_margin', 'pair_gap')


class Kind(enum.Enum):
  """What a setting does to the physics, from the least to the most."""

  PRECISION = 'computes the same thing more exactly'
  METHOD = 'computes it another way'
  PHYSICS = 'changes the model of contact, or the step'
  REMOVAL = 'takes a force or a constraint away, and is never a remedy'


class Row(NamedTuple):
  """One change that is worth trying.

  Attributes:
    kind: what it does to the physics.
    stages: the stages whose findings it may remove. A step of RK4 and a rollout
      hold whole forward passes, so their findings may go with any change.
    change: returns the Change for a model.
    is_need: says whether to try it among a finding's needs.
  """

  kind: Kind
  stages: tuple[str, ...]
  change: Callable[[mujoco.MjModel], Change]
  is_need: Callable[[mujoco.MjModel, results.Finding], object] | None = None


def more_iterations(mjm: mujoco.MjModel) -> Change:
  return Change.of(f'opt.iterations={max(100, 10 * mjm.opt.iterations)}')


def longer_line_search(mjm: mujoco.MjModel) -> Change:
  return Change.of(f'opt.ls_iterations={max(50, 10 * mjm.opt.ls_iterations)}')


def higher_limits(mjm: mujoco.MjModel) -> Change:
  return more_iterations(mjm) + longer_line_search(mjm)


def usual_tolerance(mjm: mujoco.MjModel) -> Change:
  """Returns MuJoCo's default tolerance, if the model's is looser."""
  usual = mujoco.MjOption().tolerance
  is_looser = mjm.opt.tolerance > usual
  return Change.of(f'opt.tolerance={usual!r}') if is_looser else Change()


def kept_tolerance(engine: type[backend.Backend], tolerance: float) -> Change:
  """Returns the change that stops a backend raising a tolerance, if it does."""
  if tolerance < engine.TRAITS.least_tolerance:
    return Change.of(f'{change_lib.PREFIX}tolerance={tolerance!r}')
  return Change()


def full_precision(engine: type[backend.Backend]) -> Change:
  """Returns the change that keeps a GPU from rounding more than float32."""
  options = engine.TRAITS.full_precision or {}
  return Change({change_lib.PREFIX + k: v for k, v in options.items()})


def longer_convex_search(mjm: mujoco.MjModel) -> Change:
  return Change.of(f'opt.ccd_iterations={max(100, 2 * mjm.opt.ccd_iterations)}')


def _other_layout(mjm: mujoco.MjModel) -> Change:
  layout = 'dense' if mujoco.mj_isSparse(mjm) else 'sparse'
  return Change.of(f'opt.jacobian={layout}')


def _other_cone(mjm: mujoco.MjModel) -> Change:
  elliptic = mjm.opt.cone == mujoco.mjtCone.mjCONE_ELLIPTIC
  return Change.of(f'opt.cone={"pyramidal" if elliptic else "elliptic"}')


def _no_margins(mjm: mujoco.MjModel) -> Change:
  # adhesion acts within the margin, and would be lost with it
  if (mjm.actuator_trntype == int(mujoco.mjtTrn.mjTRN_BODY)).any():
    return Change()
  return Change({name: '0' for name in MARGINS if getattr(mjm, name).any()})


def _just(override: str) -> Callable[[mujoco.MjModel], Change]:
  return lambda _: Change.of(override)


def _always(mjm: mujoco.MjModel, finding: results.Finding) -> bool:
  del mjm, finding
  return True


_SOLVES = ('solver', 'integrator')
_ROWS = ('constraints', *_SOLVES)
_SENSED = ('sensors', *_SOLVES)
_COLLISION = ('collision',)
# fmt: off
TABLE = (
  Row(Kind.PRECISION, _SOLVES, lambda m: higher_limits(m) + usual_tolerance(m)),
  Row(Kind.PRECISION, _COLLISION, longer_convex_search),
  Row(Kind.METHOD, _SOLVES, _just('opt.solver=Newton'), _always),
  Row(Kind.METHOD, _SOLVES, _just('flag.warmstart=disable')),
  Row(Kind.METHOD, _SOLVES, _just('opt.noslip_iterations=0')),
  Row(Kind.METHOD, _COLLISION, _just('flag.multiccd=disable')),
  Row(Kind.METHOD, _COLLISION, _just('flag.nativeccd=disable'),
      lambda _, finding: finding.signature.types == ('box',)),
  Row(Kind.METHOD, _ROWS, _other_layout, lambda m, _: mujoco.mj_isSparse(m)),
  Row(Kind.METHOD, _SENSED, _just('flag.sleep=disable'), _always),
  Row(Kind.PHYSICS, ('collision', 'constraints'), _no_margins),
  Row(Kind.PHYSICS, ('sensors', *_ROWS), _other_cone,
      lambda m, f: m.opt.cone or (f.stage == 'solver' and m.ngeom > 1)),
  Row(Kind.PHYSICS, _SOLVES, _just('opt.impratio=1')),
  Row(Kind.PHYSICS, ('integrator',), _just('opt.integrator=implicitfast')),
  Row(Kind.PHYSICS, ('integrator',), _just('opt.integrator=Euler'), _always),
  Row(Kind.REMOVAL, _SENSED, _just('flag.contact=disable'),
      lambda m, _: m.ngeom > 1),
  Row(Kind.REMOVAL, _SENSED, _just('flag.equality=disable'),
      lambda m, _: m.neq),
)
# fmt: on

# causes may also advise these, which choose only how the physics is computed
_OF_CAUSES = (
  'opt.tolerance',
  'opt.ls_tolerance',
  'opt.ccd_tolerance',
  *MARGINS,
  'opt.noslip_tolerance',
)


def is_remedy(mjm: mujoco.MjModel, change: Change) -> bool:
  """Whether a change leaves all of a model's forces and constraints on."""
  rows = (row for row in TABLE if row.kind != Kind.REMOVAL)
  allowed = {*_OF_CAUSES}.union(*(row.change(mjm).settings for row in rows))
  return bool(change) and all(
    name in allowed or name.startswith(change_lib.PREFIX)
    for name in change.settings
  )


def replaced(mjm: mujoco.MjModel, change: Change) -> list[str]:
  """Returns the model's options that a change replaces, such as `solver=CG`."""
  return [
    f'{name.partition(".")[2]}={before}'
    for name, before, after in change.on(mjm)
    if before not in (None, after)
  ]
