"""The changes that `align` may try, from the mildest to the most drastic."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np

from mujoco_parity.commands.align import trials
from mujoco_parity.commands.check import checking
from mujoco_parity.core import parameters
from mujoco_parity.core import results
from mujoco_parity.core.change import Change
from mujoco_parity.core.change import PREFIX
from mujoco_parity.engines import backend
from mujoco_parity.explain import settings
from mujoco_parity.explain.settings import Kind

# A step may hold further forward passes and a rollout holds many steps, so any
# change may mend these.
_ANY = {'integrator', 'rollout', trials.NOT_RUN.stage, trials.NO_VERDICT.stage}


def of_causes(job: checking.Job, result: results.Result) -> list[Change]:
  """Returns each cause's overrides, unless they would switch physics off."""
  causes = [result.cause, *(f.cause for f in trials.unaccepted([result]))]
  found = (Change.of(*cause.overrides) for cause in causes if cause)
  return [each for each in found if settings.is_remedy(job.mjm, each)]


def tiers(
  job: checking.Job,
  engine: type[backend.Backend],
  problems: Collection[results.Signature],
  known: Iterable[Change],
) -> Iterator[list[Change]]:
  """Yields groups of remedies; a later group is for when the others fail.

  Args:
    job: the user's model, with no change of ours.
    engine: the backend.
    problems: what is to be mended.
    known: the remedies of the causes that were found.
  """
  stages = {each.stage for each in problems}

  def useful(kind: Kind) -> list[Change]:
    return [
      # a variant may have a margin or a loose tolerance that the model lacks
      row.change(job.variant) + row.change(job.mjm)
      for row in settings.TABLE
      if row.kind == kind and stages & {*row.stages, *_ANY}
    ]

  tolerance = settings.usual_tolerance(job.mjm).model(job.mjm).opt.tolerance
  kept = settings.kept_tolerance(engine, tolerance)
  precise = [
    each + kept if 'opt.iterations' in each.settings else each
    for each in useful(Kind.PRECISION)
  ]
  yield [*known, *precise, settings.full_precision(engine)]
  yield (methods := useful(Kind.METHOD))
  yield (physics := useful(Kind.PHYSICS))
  if trials.NOT_RUN in problems:
    # a backend refuses a model until the last thing that it lacks is gone
    yield [sum(methods + physics, Change())]


def combined(job: checking.Job, change: Change, more: Change) -> Change:
  """Returns both, without the settings that the user's model has already."""
  own = {**job.recorded_options, **Change.of(*job.request.override).options}

  def is_new(name: str, text: str) -> bool:
    if name.startswith(PREFIX):
      return own.get(name.removeprefix(PREFIX)) != text
    models = job.mjm, job.variant
    if name in settings.MARGINS:
      return any(np.any(parameters.get(m, name) != float(text)) for m in models)
    return any(Change({name: text}).model(m).opt != m.opt for m in models)

  # the earlier settings keep their places, so that they are dropped last
  both = {**change.settings, **more.settings}
  return Change({k: v for k, v in both.items() if is_new(k, v)})
