"""Finds the features of a model without which a finding goes away."""

from collections.abc import Iterator, Sequence
import dataclasses
import functools

import mujoco

from mujoco_parity.core import elements
from mujoco_parity.core import fields
from mujoco_parity.core import results
from mujoco_parity.core.states import States
from mujoco_parity.explain import features
from mujoco_parity.explain.experiments import Experiments
from mujoco_parity.explain.features import Feature
from mujoco_parity.io import models
from mujoco_parity.levels import variants

_MOST_EXPERIMENTS = 16  # for a finding; each may have to compile


def of(
  trial: Experiments | None,
  mjm: mujoco.MjModel,
  finding: results.Finding,
) -> tuple[str, ...]:
  """Returns what a finding needs.

  Args:
    trial: its experiments, if it repeats in single steps.
    mjm: the model.
    finding: with its cause, whose experiment is not made again.
  """
  cause, found = finding.cause, []
  changes = cause.overrides if cause else ()
  ours = [each for each in changes if each.startswith(('opt.', 'flag.'))]
  # an array, such as geom_margin, is still to be narrowed to its elements
  if ours or any(each.startswith('backend.') for each in changes):
    found = [features.setting(mjm, each) for each in ours]
  elif trial:
    search = _Search(trial)
    found = search.in_variant() or search.in_model()
  return (*found, *_subject(mjm, finding, always=not found))


def _subject(
  mjm: mujoco.MjModel, finding: results.Finding, always: bool
) -> Iterator[str]:
  """Yields the elements whose own numbers differ, which needs no experiment."""
  kind, locus = fields.BY_NAME[finding.field].kind, finding.where.locus
  assert locus is not None
  more = len(finding.elements) - 1
  where = finding.element + f' and {more} more' * (more > 0)
  if kind == 'pair' and locus.ids:
    types = sorted(elements.geom_types(finding.where.variety))
    first, second = map(features.shape, (types[0], types[-1]))
    yield f'{first}-{second} contact of {where}'
  elif kind == 'reading':
    sensor = mujoco.mjtSensor(finding.where.variety).name.removeprefix(
      'mjSENS_'
    )
    yield f'{sensor.lower()} {where}'
  elif kind == 'tree':
    yield f'sleep of {where}'
  elif kind == 'row' or always:
    yield where


class _Search:
  """Takes groups of features away, and halves one that mends the finding."""

  def __init__(self, trial: Experiments) -> None:
    self._trial = trial
    self._left = _MOST_EXPERIMENTS

  def in_variant(self) -> list[str]:
    """Returns the backend model's parameters that MuJoCo must have to agree."""
    mjm, variant = self._trial.mjm, self._trial.setup.variant
    changed = [] if variant is mjm else variants.changed(mjm, variant)

    def mends(kept: Sequence[str]) -> bool:
      def adopt(reference: mujoco.MjModel) -> None:
        for name in kept:
          models.put(reference, name, models.get(variant, name))

      return self._spend() and self._trial.vanishes(reference=adopt)

    if not (changed and variants.same_shapes(mjm, variant) and mends(changed)):
      return []
    chosen = [name for name in changed if variants.is_chosen(name)]
    needed = [
      name
      for name in chosen
      if len(chosen) == 1 or not mends([n for n in changed if n != name])
    ]
    return [
      f"the backend model's {variants.describe(mjm, variant, name)}"
      for name in needed or changed
    ]

  def in_model(self) -> list[str]:
    mjm = self._trial.mjm
    needed = self._among(features.of(mjm, self._trial.finding))
    return [self._narrowed(each).text(mjm) for each in needed]

  def _spend(self) -> bool:
    self._left -= 1
    return self._left >= 0

  def _goes_without(self, group: Sequence[Feature]) -> bool:
    def remove(mjm: mujoco.MjModel) -> None:
      for feature in group:
        feature.remove(mjm)

    names = {name for feature in group for name in feature.off}
    return self._spend() and self._trial.vanishes(
      edit=remove, states=functools.partial(_without_edits, names)
    )

  def _among(self, group: Sequence[Feature]) -> list[Feature]:
    if not (group and self._goes_without(group)):
      return []
    if len(group) == 1:
      return list(group)
    middle = len(group) // 2
    return self._among(group[:middle]) + self._among(group[middle:])

  def _narrowed(self, feature: Feature) -> Feature:
    while len(feature.rows) > 1:
      needed = (half for half in feature.halves() if self._goes_without([half]))
      if (half := next(needed, None)) is None:
        break
      feature = half
    return feature


def _without_edits(names: set[str], states: States) -> States:
  """Returns the states in worlds that have the model's own of some fields."""
  if not (states.worlds and names & states.worlds.edits.keys()):
    return states
  kept = {k: v for k, v in states.worlds.edits.items() if k not in names}
  return States(states.parts, dataclasses.replace(states.worlds, edits=kept))
