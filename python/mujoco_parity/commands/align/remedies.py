"""The settings that `align` may try, from the mildest to the most drastic."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import mujoco
import numpy as np

from mujoco_parity.commands import trials as shared
from mujoco_parity.commands.align import trials
from mujoco_parity.commands.align.trials import Settings
from mujoco_parity.commands.check import checking
from mujoco_parity.core import results
from mujoco_parity.engines import backend
from mujoco_parity.io import models
from mujoco_parity.io import overrides

LIMITS = ('opt.iterations', 'opt.ls_iterations', 'opt.ccd_iterations')
MARGINS = ('geom_margin', 'geom_gap', 'pair_margin', 'pair_gap')

# These choose how the physics is computed. Nothing else may be changed, so no
# cause can make the engines agree by taking away a force or a constraint.
_ALLOWED = (
  *LIMITS,
  *MARGINS,
  *'opt.tolerance opt.ls_tolerance opt.ccd_tolerance opt.solver opt.jacobian '
  'opt.cone opt.integrator opt.impratio opt.noslip_iterations flag.warmstart '
  'flag.nativeccd flag.multiccd flag.midphase flag.island flag.sleep'.split(),
)

_TOLERANCE = 1e-8  # MuJoCo's default
# A step may hold further forward passes, and a rollout holds many steps.
_STEPS = ('integrator', 'rollout')
_ANY = (trials.NOT_RUN.stage, trials.NO_VERDICT.stage)
_SOLVER = ('solver', *_STEPS, *_ANY)
_COLLISION = ('collision', *_STEPS, *_ANY)


class _Remedy(NamedTuple):
  stages: Collection[str] | None  # whose problems it may mend; None for all
  settings: Settings


def _parsed(texts: Iterable[str]) -> Settings:
  return dict(map(overrides.split, texts))


def _remedy(stages: Collection[str], *texts: str) -> _Remedy:
  return _Remedy(stages, _parsed(texts))


def of_causes(result: results.Result) -> list[Settings]:
  """Returns each cause's overrides, unless they would switch physics off."""
  causes = [result.cause, *(f.cause for f in trials.unaccepted([result]))]
  found = (_parsed(cause.overrides) for cause in causes if cause)
  return [each for each in found if each and all(map(_is_allowed, each))]


def _is_allowed(name: str) -> bool:
  return name in _ALLOWED or name.startswith(shared.PREFIX)


def _precise(job: checking.Job, engine: type[backend.Backend]) -> list[_Remedy]:
  """Returns the remedies that compute the same thing more exactly."""
  opts, traits = (job.mjm.opt, job.variant.opt), engine.TRAITS
  tolerance = min(_TOLERANCE, *(opt.tolerance for opt in opts))
  converged = [
    f'opt.iterations={max(100, 10 * max(o.iterations for o in opts))}',
    f'opt.ls_iterations={max(50, 10 * max(o.ls_iterations for o in opts))}',
    f'opt.tolerance={tolerance!r}',
  ]
  if tolerance < traits.least_tolerance and 'tolerance' in engine.EXTRA:
    converged.append(f'{shared.PREFIX}tolerance={tolerance!r}')
  searches = max(100, 2 * job.mjm.opt.ccd_iterations)
  exact = traits.full_precision or {}
  return [
    _remedy(_SOLVER, *converged),
    _remedy(_COLLISION, f'opt.ccd_iterations={searches}'),
    _Remedy(None, {shared.PREFIX + k: v for k, v in exact.items()}),
  ]


def _other_methods(mjm: mujoco.MjModel) -> list[_Remedy]:
  """Returns the remedies that compute it another way."""
  layout = 'dense' if mujoco.mj_isSparse(mjm) else 'sparse'
  return [
    _remedy(_SOLVER, 'opt.solver=Newton'),
    _remedy(_SOLVER, 'flag.warmstart=disable'),
    _remedy(_SOLVER, 'opt.noslip_iterations=0'),
    _remedy(_COLLISION, 'flag.multiccd=disable'),
    _remedy(_COLLISION, 'flag.nativeccd=disable'),
    _remedy(('constraints', *_SOLVER), f'opt.jacobian={layout}'),
    _remedy((*_STEPS, *_ANY), 'flag.sleep=disable'),
  ]


def _other_physics(mjm: mujoco.MjModel) -> list[_Remedy]:
  """Returns the remedies that change the model of contact, or the step."""
  elliptic = mjm.opt.cone == mujoco.mjtCone.mjCONE_ELLIPTIC
  cone = 'pyramidal' if elliptic else 'elliptic'
  no_margins = (f'{name}=0' for name in MARGINS)
  return [
    _remedy(('constraints', *_COLLISION), *no_margins),
    _remedy(('constraints', *_SOLVER), f'opt.cone={cone}'),
    _remedy(_SOLVER, 'opt.impratio=1'),
    _remedy((*_STEPS, *_ANY), 'opt.integrator=implicitfast'),
    _remedy((*_STEPS, *_ANY), 'opt.integrator=Euler'),
  ]


def tiers(
  job: checking.Job,
  engine: type[backend.Backend],
  problems: Collection[trials.Problem],
  known: Iterable[Settings],
) -> Iterator[list[Settings]]:
  """Yields groups of remedies; a later group is for when the others fail.

  Args:
    job: the user's model, with none of our settings.
    engine: the backend.
    problems: what is to be mended.
    known: the remedies of the causes that were found.
  """
  stages = {each.stage for each in problems}

  # adhesion acts within the margin, and would be lost with it
  adheres = (job.mjm.actuator_trntype == int(mujoco.mjtTrn.mjTRN_BODY)).any()

  def useful(remedies: Iterable[_Remedy]) -> list[Settings]:
    return [
      each.settings
      for each in remedies
      if (each.stages is None or stages & {*each.stages})
      and not (adheres and each.settings.keys() & MARGINS)
    ]

  yield useful(
    [*(_Remedy(None, each) for each in known), *_precise(job, engine)]
  )
  methods = useful(_other_methods(job.mjm))
  yield methods
  physics = useful(_other_physics(job.mjm))
  yield physics
  if trials.NOT_RUN in problems:
    # a backend refuses a model until the last thing that it lacks is gone
    yield [{k: v for each in methods + physics for k, v in each.items()}]


def combined(job: checking.Job, settings: Settings, more: Settings) -> Settings:
  """Returns both, without those that the user's model has already."""
  own = {**job.recorded_options, **shared.backend_options(job.request.override)}

  def changes(name: str, text: str) -> bool:
    if name.startswith(shared.PREFIX):
      return own.get(name.removeprefix(shared.PREFIX)) != text
    return any(_changes(each, name, text) for each in (job.mjm, job.variant))

  return {k: v for k, v in {**settings, **more}.items() if changes(k, v)}


def _changes(mjm: mujoco.MjModel, name: str, text: str) -> bool:
  if name in MARGINS:  # an empty array takes no override
    return bool(np.any(models.get(mjm, name) != float(text)))
  return overrides.apply(mjm, [f'{name}={text}']).opt != mjm.opt
