"""Saves a check as a trace, with the causes that only a live backend shows."""

from collections.abc import Mapping
import dataclasses
from typing import Any

from mujoco_parity import files
from mujoco_parity.core import results
from mujoco_parity.engines import registry
from mujoco_parity.io import trace
from mujoco_parity.levels import comparison as comparison_lib


def _key(finding: results.Finding) -> str:
  return f'{finding.field} of {finding.element} in state {finding.state}'


def save(
  path: files.PathLike,
  tape: trace.Tape,
  comparison: comparison_lib.Comparison,
  result: results.Result,
) -> None:
  assert result.detail is not None
  # a judge with another shadow may suspect other steps of the rollout
  if (visited := result.detail.tracks.get('backend')) is not None:
    missing = tape.missing(visited)
    if len(missing):
      tape.add(comparison.evaluate(missing, step=True))
  causes = {
    _key(f): dataclasses.asdict(f.cause) for f in result.findings if f.cause
  }
  header = {
    'states': result.states,
    'backend': result.backend,
    'device': result.device,
    'versions': registry.versions(),
    'causes': causes,
    'needs': {_key(f): f.needs for f in result.findings},
  }
  tape.save(path, header)


def with_recorded_causes(
  header: Mapping[str, Any], result: results.Result
) -> results.Result:
  """Gives each finding its cause and needs from where the trace was made."""
  causes, needs = header.get('causes'), header.get('needs')

  def recorded(finding: results.Finding) -> results.Finding:
    needed = needs.get(_key(finding)) if isinstance(needs, dict) else None
    if isinstance(needed, list):
      finding = dataclasses.replace(finding, needs=tuple(map(str, needed)))
    cause = causes.get(_key(finding)) if isinstance(causes, dict) else None
    if not isinstance(cause, dict):
      return finding
    texts = (str(cause.get(key)) for key in ('id', 'evidence', 'remedy'))
    listed = cause.get('overrides')
    overrides = tuple(map(str, listed)) if isinstance(listed, list) else ()
    made = results.Cause(next(texts), next(texts), next(texts), overrides)
    return dataclasses.replace(finding, cause=made)

  return result.with_findings(tuple(map(recorded, result.findings)))
