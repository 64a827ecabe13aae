"""Reaches a verdict, and gives each finding its effects, cause and needs."""

from collections.abc import Callable, Iterator, Sequence
import dataclasses
from typing import Any, TypeVar

from mujoco_parity import errors
from mujoco_parity import progress
from mujoco_parity.arbiter import ruling
from mujoco_parity.core import fields
from mujoco_parity.core import results
from mujoco_parity.engines import registry
from mujoco_parity.explain import catalogue
from mujoco_parity.explain.effects import Effects
from mujoco_parity.explain.faults import recognition
from mujoco_parity.explain.review import Review
from mujoco_parity.levels import comparison as comparison_lib
from mujoco_parity.levels import variants
from mujoco_parity.levels import verdict
from mujoco_parity.tasks import choosing

_Value = TypeVar('_Value')


def run(
  comparison: comparison_lib.Comparison,
  sample: choosing.Sample,
  levels: Sequence[int],
  label: str,
  max_effect: float | None,
  explain: bool,
) -> results.Result:
  """Returns the result of the levels; `explain` adds causes and rulings."""
  setup, effects = comparison.setup, Effects(comparison)
  review = Review(comparison, effects, max_effect)

  def off_tape(function: Callable[..., _Value]) -> Callable[..., _Value]:
    def call(*arguments: Any) -> _Value:
      tape, comparison.tape = comparison.tape, None
      value = function(*arguments)
      comparison.tape = tape
      return value

    return call

  asked = max_effect is not None or setup.accepted.causes
  result = verdict.run(
    comparison,
    sample,
    levels,
    label,
    off_tape(review) if asked else None,
    off_tape(effects),
  )
  comparison.tape = None  # a trace holds the judged states, and no experiment
  findings = tuple(map(effects.add, result.findings))
  if setup.variant is not setup.mjm:
    differences = variants.differences(setup.mjm, setup.variant)
    result = dataclasses.replace(result, model_differences=differences)
  result = dataclasses.replace(
    result,
    findings=findings,
    notes=(*result.notes, *_notes(comparison, result), *review.notes()),
    accepted_causes=tuple(review.seen.values()),
  )
  return explained(comparison, result) if explain else result


def explained(
  comparison: comparison_lib.Comparison,
  result: results.Result,
  aloud: bool = False,
) -> results.Result:
  """Adds causes and rulings; if `aloud`, logs each cause as it is found."""
  findings = list(result.findings)
  of_levels = [i for i, f in enumerate(findings) if f.stage in fields.STAGES]
  notes = list(result.notes)
  with errors.noted(notes, 'the search for causes ended early'):
    for index in of_levels:
      finding = findings[index] = catalogue.explain(comparison, findings[index])
      if aloud and finding.cause and finding.accepted is None:
        text = f'{finding.field} of {finding.element}'
        progress.say(f'{text}: {finding.cause.id}. {finding.cause.remedy}')
    for index, finding in enumerate(findings):
      finding = ruling.add(comparison, finding)
      findings[index] = recognition.with_ruling(result.backend, finding)
  return dataclasses.replace(result, findings=(*findings,), notes=(*notes,))


def _notes(
  comparison: comparison_lib.Comparison, result: results.Result
) -> Iterator[str]:
  if note := registry.untested_version():
    yield note
  engine = comparison.backend
  on_cpu = engine.device == 'cpu' and engine.TRAITS.other_kernels_on_gpu
  if on_cpu and result.verdict == results.MATCH:
    title = engine.TRAITS.title
    yield f'this ran on a CPU; on CUDA, {title} runs other kernels'
  if result.model_differences and not result.findings:
    yield 'the two models differ, but no output shows it in these states'
