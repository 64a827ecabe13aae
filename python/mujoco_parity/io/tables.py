"""Finds the header and the numbers of a CSV file, as people save it."""

import array
from collections.abc import Callable, Sequence
import dataclasses
import re
from typing import IO

import numpy as np

from mujoco_parity import errors
from mujoco_parity.io import text

_MOST_PREAMBLE = 1000  # lines searched for the header

_NUMBER = re.compile(
  r'[-+]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)', re.IGNORECASE
)
_GROUPED = re.compile(r'[-+]?[1-9]\d{0,2}[.,]\d{3}')
_THOUSANDS = re.compile(r"[-+]?\d{1,3}[.,'\s]\d{3}[.,'\s]\d")
_WORD = re.compile(r'[^\W\d_]{3}')
_NO_VALUE = re.compile(r'null|none|error|missing|#.*', re.IGNORECASE)
_HINT = re.compile(r'"?sep=.?"?', re.IGNORECASE)  # Excel's first line


@dataclasses.dataclass(frozen=True)
class Table:
  """Rows that are not yet numbers, and their header if there is one."""

  header: list[str] | None
  rows: list[text.Line]
  separator: str
  width: int

  @property
  def numbered(self) -> bool:
    """Whether the header is only pandas' index and column numbers."""
    return self.header is not None and _is_numbering(self.header)

  def place(self, row: int, column: int | None = None) -> str:
    where = f'line {self.rows[row].number} (data row {row + 1})'
    return where if column is None else f'{where}, column {column + 1}'

  def _error(self, row: int, column: int, problem: str) -> errors.InputError:
    named = self.header and column < self.width and self.header[column]
    name = f' ({named})' if named else ''
    return errors.InputError(f'{self.place(row, column)}{name}: {problem}')

  def _cells(self, row: int) -> list[str]:
    line = self.rows[row].text
    cells = text.cells(line, self.separator)
    if self.separator != ' ' and line.count(self.separator) >= self.width - 1:
      cells += [''] * (self.width - len(cells))
    if len(cells) != self.width:
      other = 'the header' if self.header else 'the first row'
      problem = f'the row has {len(cells)} columns and {other} has {self.width}'
      if self.separator == ',' and len(cells) > self.width:
        problem += ' (decimal commas need semicolons between the cells)'
      raise self._error(row, min(len(cells), self.width), problem)
    return cells

  def numbers(self, columns: Sequence[int]) -> np.ndarray:
    """Returns these columns; the others may hold anything that has a name."""
    # pandas leaves only its index, the first column, without a name
    unnamed = [i for i, name in enumerate(self.header or ()) if i and not name]
    values = array.array('d')
    marks = _DecimalMarks()
    for row in range(len(self.rows)):
      cells = self._cells(row)
      for column in unnamed:
        if cells[column]:
          raise self._error(row, column, 'the column has no name in the header')
      wanted = [cells[column] for column in columns]
      joined = '\0'.join(wanted)
      try:
        if '_' in joined:  # float() would skip it
          raise ValueError(joined)
        values.extend(map(float, joined.replace(',', '.').split('\0')))
        if len(values) != (row + 1) * len(columns):
          raise ValueError(joined)
      except ValueError:
        bad = (c for c in columns if not _NUMBER.fullmatch(cells[c]))
        column = next(bad, columns[0])
        raise self._error(row, column, _problem(cells[column])) from None
      marks.see(row, columns, wanted, joined)
    if doubt := marks.doubt(self.separator):
      raise self._error(*doubt)
    return np.frombuffer(values).reshape(len(self.rows), len(columns))


def _problem(cell: str) -> str:
  """Returns why a cell is no number."""
  if not cell:
    return 'the cell is empty'
  hint = '; remove its thousands separator' if _THOUSANDS.match(cell) else ''
  return f'{cell[:40]!r} is not a number{hint}'


class _DecimalMarks:
  """Tells a decimal mark from one that might group thousands."""

  def __init__(self) -> None:
    self._first: dict[str, tuple[int, int, str]] = {}
    self._proven: set[str] = set()

  def see(
    self, row: int, columns: Sequence[int], cells: Sequence[str], joined: str
  ) -> None:
    for mark in '.,':
      if mark not in self._proven and mark in joined:
        for column, cell in zip(columns, cells, strict=True):
          if mark in cell:
            self._first.setdefault(mark, (row, column, cell))
            if not _GROUPED.fullmatch(cell):
              self._proven.add(mark)

  def doubt(self, separator: str) -> tuple[int, int, str] | None:
    """Returns the row, column and problem of a cell with two readings."""
    unusual = '.' if separator == ';' else ','
    for mark, (row, column, cell) in self._first.items():
      if mark not in self._proven and (mark == unusual or len(self._first) > 1):
        whole = cell.replace(mark, '')
        problem = (
          f'{cell!r} could be {whole} or {cell.replace(",", ".")}; '
          f'write {whole} or {cell}0'
        )
        return row, column, problem
    return None


def read(file: IO[bytes], knows: Callable[[str], bool]) -> Table:
  """Returns a file's table; `knows` says whether a cell names a column."""
  lines = text.lines(file)
  if lines and _HINT.fullmatch(lines[0].text.strip()):
    del lines[0]
  top = []  # the cells of each line above the first row of numbers
  for line in lines[:_MOST_PREAMBLE]:
    cells = _split(line, knows)
    if not line.comment and cells and all(map(_NUMBER.fullmatch, cells)):
      break
    top.append(cells)
  below = [line for line in lines[len(top) :] if not line.comment]
  width = len(_split(below[0], knows)) if below else 0
  spaced = not below or text.separator(below[0].text) == ' '
  if not spaced:
    top = [
      [line.text] if _is_prose(line, cells, width, knows) else cells
      for line, cells in zip(lines, top, strict=False)
    ]
  at = _header(lines, top, width, spaced, knows)
  for line, cells in zip(lines, top[:at], strict=False):
    _require_title(line, cells)
  rows = below if at is None else [x for x in lines[at + 1 :] if not x.comment]
  if not rows:
    raise errors.InputError('it has no rows of numbers')
  separator = text.separator(rows[0].text)
  if at is None:
    first = text.cells(rows[0].text, separator)
    _require_data(rows[0], first, knows)
    return Table(None, rows, separator, len(first))
  header, between = top[at], text.separator(lines[at].text)
  if between != ' ' and between in rows[0].text:
    separator = between  # a note in the first row may hold any mark
  elif len(header) == 1 and '.' not in rows[0].text:
    separator = ';'  # a lone column has no separator, so a comma is decimal
  return Table(header, rows, separator, len(header))


def _split(line: text.Line, knows: Callable[[str], bool]) -> list[str]:
  whole = line.text.strip().strip('"')
  separator = text.separator(line.text)
  if separator == ' ' and knows(whole):
    return [whole]
  return text.cells(line.text, separator)


def _is_prose(
  line: text.Line, cells: list[str], width: int, knows: Callable[[str], bool]
) -> bool:
  """Returns whether a line's blanks separate words, not cells."""
  words = sum(not (knows(c) or _NUMBER.fullmatch(c)) for c in cells)
  spaced = text.separator(line.text) == ' '
  return spaced and width > 1 and 2 * words + (len(cells) != width) > len(cells)


def _header(
  lines: Sequence[text.Line],
  top: Sequence[list[str]],
  width: int,
  spaced: bool,
  knows: Callable[[str], bool],
) -> int | None:
  """Returns the line that must be the header, even if its names are wrong."""
  ranked = []
  for i, (line, cells) in enumerate(zip(lines, top, strict=False)):
    names = [cell for cell in cells if cell]
    known = sum(map(knows, names))
    fits = len(cells) == width
    if line.comment:
      # np.savetxt writes its header as a comment; so is a row put out of use
      words = not any(' ' in n or _NUMBER.fullmatch(n) for n in names)
      listed = width > 1 and (spaced or text.separator(line.text) != ' ')
      likely = 2 * known > len(names) or (
        fits and (known > 0 or (words and listed))
      )
    else:
      title = len(names) == 1 and width > 1 and _WORD.search(names[0])
      numbers = sum(bool(_NUMBER.fullmatch(name)) for name in names)
      likely = known > 0 or not title or bool(_NO_VALUE.fullmatch(names[0]))
      if numbers and not known and not _is_numbering(cells):
        likely = False  # a damaged row of numbers, unless a header follows
    if likely:
      ranked.append((known, not line.comment, fits, -len(names), -i))
  if ranked:
    return -max(ranked)[-1]
  for line, cells in zip(lines, top, strict=False):
    _require_title(line, cells, strict=True)
  return None


def _is_numbering(cells: Sequence[str]) -> bool:
  """Returns whether these are the names that pandas gives to an array."""
  return list(cells) == ['', *map(str, range(len(cells) - 1))]


def _require_title(
  line: text.Line, cells: Sequence[str], strict: bool = False
) -> None:
  """Fails on a line that is about to be skipped, yet may be a row of data."""
  numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
  if line.comment or numbers <= (0 if strict else len(cells) / 2):
    return
  column = next(i for i, c in enumerate(cells) if not _NUMBER.fullmatch(c))
  problem = _problem(cells[column])
  raise errors.InputError(
    f'line {line.number} (data row 1), column {column + 1}: {problem}; '
    'if the line is a title, begin it with #'
  )


def _require_data(
  line: text.Line, cells: Sequence[str], knows: Callable[[str], bool]
) -> None:
  """Fails on a first row that reads as well as a header."""
  counting = len(cells) > 1 and _is_numbering(['', *cells])
  named = all(cell.isdigit() and knows(cell) for cell in cells)
  if counting or (named and len(set(cells)) == len(cells)):
    raise errors.InputError(
      f'line {line.number} could be a header or a row of data; name the '
      f'columns in full, or write {cells[0]}.0 if it is data'
    )
