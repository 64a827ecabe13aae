"""The report: results in a versioned envelope, as objects and as JSON."""

from collections.abc import Mapping
import dataclasses
import json
import math
from typing import Any

from mujoco_parity.core import results as results_lib
from mujoco_parity.report import terminal

SCHEMA = 1


@dataclasses.dataclass(frozen=True)
class Report:
  """One result for each model and backend. `str` gives the terminal report."""

  versions: Mapping[str, str]
  results: tuple[results_lib.Result, ...]

  @property
  def verdict(self) -> str:
    """The worst of the results': `differs`, `inconclusive` or `match`."""
    verdicts = {result.verdict for result in self.results}
    order = (results_lib.DIFFERS, results_lib.INCONCLUSIVE)
    return next((v for v in order if v in verdicts), results_lib.MATCH)

  @property
  def findings(self) -> tuple[results_lib.Finding, ...]:
    return tuple(f for result in self.results for f in result.findings)

  def to_dict(self) -> dict[str, Any]:
    """Returns what --json writes."""
    return {'schema': SCHEMA, **plain(self)}

  def to_json(self) -> str:
    return json.dumps(self.to_dict(), indent=2, allow_nan=False) + '\n'

  def __str__(self) -> str:
    return terminal.render(self.results)


def plain(value: Any) -> Any:
  """Returns a value as JSON's types; JSON has no NaN, so that becomes text."""
  if dataclasses.is_dataclass(value):
    names = [f.name for f in dataclasses.fields(value) if f.repr]
    return {name: plain(getattr(value, name)) for name in names}
  if isinstance(value, Mapping):
    return {key: plain(item) for key, item in value.items()}
  if isinstance(value, tuple | list):
    return [plain(item) for item in value]
  if isinstance(value, float) and not math.isfinite(value):
    return str(value)
  return value
