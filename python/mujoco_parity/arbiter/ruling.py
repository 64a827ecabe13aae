"""Says which engine is wrong in a finding."""

import dataclasses

from mujoco_parity.core import results
from mujoco_parity.levels import comparison as comparison_lib


def add(
  comparison: comparison_lib.Comparison, finding: results.Finding
) -> results.Finding:
  """Returns the finding with `wrong` and `wrong_evidence`."""
  del comparison
  evidence = f'No test of {finding.field} is independent of both engines.'
  return dataclasses.replace(finding, wrong_evidence=evidence)
