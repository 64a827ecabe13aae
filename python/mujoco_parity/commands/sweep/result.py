"""What `sweep` finds."""

from collections.abc import Mapping
import dataclasses

from mujoco_parity.commands import timing
from mujoco_parity.commands.sweep import accuracy
from mujoco_parity.core import results


@dataclasses.dataclass(frozen=True)
class Table:
  columns: list[str]
  rows: list[list[str]]


@dataclasses.dataclass(frozen=True)
class Point:
  label: str
  x: float | None
  y: float | None
  best: bool  # whether no other point beats it


@dataclasses.dataclass(frozen=True)
class Plot:
  x: str  # the titles of the axes
  y: str
  points: list[Point]


@dataclasses.dataclass(frozen=True)
class Row:
  """One backend under one setting.

  Attributes:
    parity: of its check; the `reason` says why a row is incomplete.
    settings: the value of each option that is varied.
    costs: for each number of worlds that could be timed, the least first.
    speed: simulated world-seconds a second, at the most worlds.
    peak_rows: the most constraint rows along its rollout.
    error: against the fine run.
    best: whether it is faithful, and no other such row is as fast and as
      accurate.
    faithful: whether its check matches, and it ends near the fine run.
  """

  parity: results.Result
  settings: Mapping[str, str]
  costs: list[timing.Cost]
  speed: float | None
  peak_rows: int | None
  error: accuracy.Accuracy | None
  best: bool
  faithful: bool = False


@dataclasses.dataclass(frozen=True)
class Sweep:
  """Every row, and the fine run that they are measured against."""

  rows: list[Row]
  fine_timestep: float
  duration: float
  fine_error: accuracy.Accuracy
  notes: tuple[str, ...] = ()  # of all rows
  max_error: float = 0.0  # the metres of settling error in a faithful row

  @property
  def fastest(self) -> Row | None:
    """The fastest faithful row, if there is one."""
    faithful = (row for row in self.rows if row.faithful)
    return max(faithful, key=lambda row: row.speed or 0, default=None)

  def published(
    self, table: Table, plot: Plot, choice: str
  ) -> list[results.Result]:
    """Returns the results of the report; the first has the table and plot.

    Args:
      table: of all rows.
      plot: of their speed and error.
      choice: the sentence that names the fastest faithful row.
    """
    fine = {
      'timestep': self.fine_timestep,
      'duration': self.duration,
      'error': self.fine_error,
    }
    shared = {'table': table, 'plot': plot}
    return [
      dataclasses.replace(
        row.parity,
        notes=(*self.notes, choice, *row.parity.notes),
        extra={
          'settings': row.settings,
          'costs': row.costs,
          'world_seconds_per_second': row.speed,
          'peak_rows': row.peak_rows,
          'error': row.error,
          'best': row.best,
          'faithful': row.faithful,
          'fastest_faithful': row is self.fastest,
          'max_error': self.max_error,
          'fine': fine,
          **(shared if row is self.rows[0] else {}),
        },
      )
      for row in self.rows
    ]
