"""Tells a change in the backend from a change in MuJoCo.

A backend runs only beside its own MuJoCo, but its outputs can be judged by any.
So each of two releases' traces is judged in the other's environment.
"""

import functools

from mujoco_parity.commands.bisect import child
from mujoco_parity.commands.bisect import runs as runs_lib
from mujoco_parity.commands.bisect.result import Checked
from mujoco_parity.commands.bisect.result import Side
from mujoco_parity.core import fields


class _UntoldError(Exception):
  """Why an experiment says nothing."""


def _shows(found: Checked | child.Failure, finding: str) -> bool:
  if isinstance(found, child.Failure):
    raise _UntoldError(found.reason)
  if finding in found.findings:
    return True
  if found.result.reason:
    raise _UntoldError(found.result.reason)
  return False


class Sides:
  """The experiments on two releases. Each runs once, for all findings."""

  def __init__(self, runs: runs_lib.Runs, judged: dict[str, Checked]) -> None:
    self._judged = judged
    self._crossed = functools.cache(runs.crossed)
    self._in_states_of = functools.cache(runs.in_states_of)
    self._same_states = runs.same_states

  def of(self, finding: str, shows: str, lacks: str) -> tuple[Side, str]:
    """Returns what changed, and the evidence.

    Args:
      finding: its signature in words.
      shows: the release that has it.
      lacks: the one that has not.
    """
    try:
      return self._of(finding, shows, lacks)
    except _UntoldError as error:
      return Side.UNKNOWN, str(error)

  def _of(self, finding: str, shows: str, lacks: str) -> tuple[Side, str]:
    stage = finding.partition(':')[0]
    lacking = self._judged[lacks]
    if stage in lacking.result.coverage.stages_not_judged:
      raise _UntoldError(f'{stage} was not judged in {lacks}')
    if finding in lacking.accepted:
      raise _UntoldError(f'{lacks} has it too, but there it is accepted')
    ours, theirs = (self._judged[r].versions['mujoco'] for r in (shows, lacks))
    if ours == theirs:
      return Side.BACKEND, f'both ran beside MuJoCo {ours}'
    if stage in fields.ALSO:
      raise _UntoldError('a trace holds no stage of --also')

    stays = _shows(self._crossed(shows, lacks), finding)
    appears = _shows(self._crossed(lacks, shows), finding)
    if appears:
      if stays:
        return Side.BOTH, "each release's outputs have it by the other's MuJoCo"
      return Side.MUJOCO, (
        f'the outputs of both have it by MuJoCo {ours}, and neither by {theirs}'
      )
    if not stays:
      raise _UntoldError(
        "neither release's outputs have it by the other's MuJoCo"
      )
    # MuJoCo's own steps lead to the states, so another version has others
    if not self._same_states(shows, lacks):
      if _shows(self._in_states_of(lacks, shows), finding):
        return Side.STATES, f'{lacks} has it too, in the states of {shows}'
    return Side.BACKEND, (
      f'by either MuJoCo, the outputs of {shows} have it, and not those of '
      f'{lacks}'
    )
