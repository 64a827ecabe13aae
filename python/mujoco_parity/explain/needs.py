"""Finds the options and features of a model that a finding depends on."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import mujoco

from mujoco_parity.core import fields
from mujoco_parity.core import results
from mujoco_parity.core.change import Change
from mujoco_parity.explain import features
from mujoco_parity.explain import settings
from mujoco_parity.explain.experiments import Experiments
from mujoco_parity.explain.features import Feature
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
    finding: the finding with its cause, whose experiment is not repeated.
  """
  cure = Change.of(*finding.cause.overrides) if finding.cause else Change()
  found = settings.replaced(mjm, cure)
  # an array, such as geom_margin, is still to be narrowed to its elements
  if trial and not (found or cure.options):
    search = _Search(trial)
    found = search.in_variant() or search.in_model()
  return (*found, *_subject(finding, always=not found))


def _subject(finding: results.Finding, always: bool) -> Iterator[str]:
  """Yields the elements whose own numbers differ, which needs no experiment."""
  kind, locus = fields.BY_NAME[finding.field].kind, finding.where.locus
  assert locus is not None
  where, types = finding.element, finding.signature.types
  if len(finding.elements) > 1:
    where += f' and {len(finding.elements) - 1} more'
  if kind == 'pair' and locus.ids:
    yield f'{types[0]}-{types[-1]} contact of {where}'
  elif kind == 'reading':
    yield f'{types[0]} {where}'
  elif kind == 'tree':
    yield f'sleep of {where}'
  elif kind == 'row' or always:
    yield where


class _Suspect(NamedTuple):
  removal: Change
  subject: Feature | str  # or an option, such as solver=CG

  @property
  def is_option(self) -> bool:
    if isinstance(self.subject, str):
      return True
    return any(name.startswith('opt.') for name in self.subject.off)


class _Search:
  """Removes suspects in groups, and halves a group that cures the finding."""

  def __init__(self, trial: Experiments) -> None:
    self._trial = trial
    self._left = _MOST_EXPERIMENTS

  def in_variant(self) -> list[str]:
    """Returns the backend model's parameters that MuJoCo must have to agree."""
    mjm, variant = self._trial.mjm, self._trial.setup.variant
    changed = [] if variant is mjm else variants.changed(mjm, variant)

    def mends(kept: Sequence[str]) -> bool | None:
      return self._goes(variants.adoption(variant, kept))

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
    mjm, finding = self._trial.mjm, self._trial.finding
    suspects = [
      _Suspect(change, replaced[0])
      for row in settings.TABLE
      if features.bears_on(mjm, finding.stage, row.stages)
      and row.is_need
      and row.is_need(mjm, finding)
      and (replaced := settings.replaced(mjm, change := row.change(mjm)))
    ]
    suspects += (_Suspect(f.removal(), f) for f in features.of(mjm, finding))
    if self._trial.on_gpu and self._trial.confirmed:
      # Options are compiled in, which takes a GPU minutes, and the cause has
      # said more than they would.
      suspects = [each for each in suspects if not each.is_option]
    return [
      each if isinstance(each, str) else self._narrowed(each).text(mjm)
      for _, each in self._among(suspects)
    ]

  def _goes(self, change: Change) -> bool | None:
    self._left -= 1
    return self._left >= 0 and self._trial.vanishes(change)

  def _among(self, group: Sequence[_Suspect]) -> list[_Suspect]:
    if not group:
      return []
    goes = self._goes(sum((each.removal for each in group), Change()))
    if len(group) == 1:
      return list(group) if goes else []
    # a backend that refuses one of the changes may still run the others
    if goes is False:
      return []
    middle = len(group) // 2
    return self._among(group[:middle]) + self._among(group[middle:])

  def _narrowed(self, feature: Feature) -> Feature:
    while len(feature.rows) > 1:
      needed = (half for half in feature.halves() if self._goes(half.removal()))
      if (half := next(needed, None)) is None:
        break
      feature = half
    return feature
