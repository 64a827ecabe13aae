"""The result of `baseline` as plain text."""

from mujoco_parity import errors
from mujoco_parity.commands.baseline.result import Parting
from mujoco_parity.commands.baseline.result import Verification

_UPDATE = 'if this is meant, use --update, or run the .update target'
_NO_CHANGE = '  no fingerprint changed: suspect the C library or the CPU'


def render(path: str, found: Verification) -> str:
  """Returns the verdict, and what has changed since the recording."""
  lines = [
    f'  changed: {each.name}, from {each.recorded} to {each.value}'
    for each in found.build_changes
  ]
  if found.model_changes:
    lines.append(f'  changed: the model, in {", ".join(found.model_changes)}')
  if found.resized:
    what, lines = 'the state has another size', [*lines, _UPDATE]
  elif found.parting:
    what, lines = _parting(found.parting), [*(lines or [_NO_CHANGE]), _UPDATE]
  else:
    what = f'{found.steps} steps repeat bit for bit'
  head = f'{found.verdict}: {path}: {what}'
  return '\n'.join(map(errors.printable, [head, *lines]))


def _parting(first: Parting) -> str:
  return (
    f'after step {first.step}, {first.part} of {first.element} is '
    f'{first.value:.9g} and was {first.recorded:.9g}; '
    f'qpos ends {first.final_distance:.3g} apart'
  )
