"""Reads a CSV file of states or controls, as people and programs save it.

What is particular to us is the header. It is optional and may be a comment. If
it were mistaken for a title, a control could go to the wrong actuator.
"""

import array
from collections.abc import Sequence
import csv
import dataclasses
import re
from typing import IO, NamedTuple

import chardet
import numpy as np

from mujoco_parity import errors
from mujoco_parity.io import columns as columns_lib

MOST_BYTES = 256 << 20
MOST_LINES = 4_000_000
LONGEST_LINE = 4_000_000
_MOST_PREAMBLE = 1000  # lines searched for the header

_ENCODINGS = (
  'utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 utf-32-le utf-32-be cp1252'
).split()
_EMPTY = re.compile(r'[\s,;|"]*|"?sep=.?"?\s*')  # sep= is Excel's
# a spreadsheet's #N/A or #DIV/0! is a bad cell, and must not hide its row
_COMMENT = re.compile(
  r'\s*"?(#(?!N/A|NV\b|[A-Z/0]+[!?]|#{2,}[,;\t]\s*[-\d])+|//|```)\s*'
)
_QUOTED = re.compile(r'"[^"]*"')
_WORD_WITH_UNIT = re.compile(r'\S+(?:\s+[(\[].*?[)\]])?')
_NUMBER = re.compile(
  r'[-+]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)', re.IGNORECASE
)
_GROUPED = re.compile(r'[-+]?[1-9]\d{0,2}[.,]\d{3}')
_THOUSANDS = re.compile(r"[-+]?\d{1,3}[.,'\s]\d{3}[.,'\s]\d")
_TITLE = re.compile(r'(?!(?i:null|none|error|missing)$|#).*[^\W\d_]{3}')


class Line(NamedTuple):
  """A line that is not empty. A comment's text is without its mark."""

  number: int
  text: str
  comment: bool


@dataclasses.dataclass(frozen=True)
class Table:
  """Rows that are not yet numbers, and their header if there is one."""

  header: list[str] | None
  rows: list[Line]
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
    cells = _cells_of(line, self.separator)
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
    """Returns these columns as numbers. Other named columns may hold text."""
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


def read(file: IO[bytes], columns: columns_lib.Columns) -> Table:
  """Returns a file's table, whose header may name any of `columns`."""
  lines = _lines(file)
  top, mark, width = lines[:_MOST_PREAMBLE], ',', 0
  for i, line in enumerate(top):
    cells = _cells_of(line.text, _separator(line.text))
    if not line.comment and cells and all(map(_NUMBER.fullmatch, cells)):
      top, mark, width = lines[:i], _separator(line.text), len(cells)
      break

  # Of the lines above the numbers, the header names the most columns.
  headers = [
    (sum(map(columns.knows, filter(None, names))), not line.comment, -i, names)
    for i, line in enumerate(top)
    if (names := _as_header(line, mark, width, columns))
  ]
  header, at = None, len(top)
  if headers:
    *_, order, header = max(headers)
    at = -order
  for line in top[:at]:
    _require_title(line, mark, has_header=bool(header))
  rows = [line for line in lines[at + bool(header) :] if not line.comment]
  if not rows:
    raise errors.InputError('it has no rows of numbers')
  if not header:
    _require_no_other_order(top, columns)
    _require_data(rows[0], mark, columns)
    return Table(None, rows, mark, width)

  mark, between = _separator(rows[0].text), _separator(lines[at].text)
  if between != ' ' and between in rows[0].text:
    mark = between  # a note in the first row may hold any other mark
  elif len(header) == 1 and '.' not in rows[0].text:
    mark = ';'  # a lone column has no separator, so a comma is decimal
  return Table(header, rows, mark, len(header))


def _as_header(
  line: Line, mark: str, width: int, columns: columns_lib.Columns
) -> list[str] | None:
  """Returns a line's cells if it reads as a header, even with wrong names.

  Args:
    line: a line above the first row of numbers.
    mark: the separator of that row.
    width: its number of cells.
    columns: the names that a header may have.
  """
  own, whole = _separator(line.text), line.text.strip().strip('"')
  if own == ' ' and columns.knows(whole):
    return [whole]
  cells = _cells_of(line.text, own)
  names = list(filter(None, cells))
  known, fits = sum(map(columns.knows, names)), len(cells) == width
  if 2 * known > len(names) or (fits and known) or _is_numbering(cells):
    return cells
  if own == ' ' != mark:
    cells = names = [whole]  # its blanks separate words, and not cells
  if any(map(_NUMBER.fullmatch, names)):
    return None
  if not line.comment:
    title = len(names) == 1 < width and _TITLE.match(names[0])
    return None if title else cells
  # np.savetxt writes its header as a comment, but most comments are prose
  labels = all(' ' not in columns_lib.split_unit(name)[0] for name in names)
  listed = len(cells) == width > 1
  return cells if listed and (labels or columns.mentioned(whole)) else None


def _is_numbering(cells: Sequence[str]) -> bool:
  """Returns whether these are the names that pandas gives to an array."""
  return len(cells) > 1 and list(cells) == [
    '',
    *map(str, range(len(cells) - 1)),
  ]


def _require_title(line: Line, mark: str, has_header: bool) -> None:
  """Fails on a line that is about to be skipped, yet may be a row of data."""
  own = _separator(line.text)
  cells = _cells_of(line.text, mark if own == ' ' else own)
  bad = [i for i, cell in enumerate(cells) if not _NUMBER.fullmatch(cell)]
  numbers = len(cells) - len(bad)
  if bad and not line.comment and numbers > (len(bad) if has_header else 0):
    raise errors.InputError(
      f'line {line.number} (data row 1), column {bad[0] + 1}: '
      f'{_problem(cells[bad[0]])}; if the line is a title, begin it with #'
    )


def _require_no_other_order(
  top: Sequence[Line], columns: columns_lib.Columns
) -> None:
  """Fails if the text above a table lists the columns in another order."""
  if swapped := columns.out_of_order(' '.join(line.text for line in top)):
    raise errors.InputError(
      f'the text above the numbers names {swapped[0]} before {swapped[1]}, but '
      'the model has them the other way round; add a header that has only the '
      'names of the columns'
    )


def _require_data(line: Line, mark: str, columns: columns_lib.Columns) -> None:
  """Fails if the first row could equally be a header."""
  cells = _cells_of(line.text, mark)
  counting = len(cells) > 1 and _is_numbering(['', *cells])
  named = all(cell.isdigit() and columns.knows(cell) for cell in cells)
  if counting or (named and len(set(cells)) == len(cells)):
    raise errors.InputError(
      f'line {line.number} could be a header or a row of data; name the '
      f'columns in full, or write {cells[0]}.0 if it is data'
    )


def _lines(file: IO[bytes]) -> list[Line]:
  """Returns the lines of a file, without those that hold only separators."""
  if file.seek(0, 2) > MOST_BYTES:
    raise errors.InputError(
      f'a CSV may be at most {MOST_BYTES >> 20} MiB; use .npz for more'
    )
  file.seek(0)
  content = _decode(file.read()).replace('\r\n', '\n').replace('\r', '\n')
  if content.count('\n') > MOST_LINES:
    raise errors.InputError(f'a CSV may have at most {MOST_LINES:,} lines')
  found = []
  for number, text in enumerate(content.split('\n'), 1):
    if len(text) > LONGEST_LINE:
      raise errors.InputError(
        f'line {number} is longer than {LONGEST_LINE:,} characters'
      )
    if mark := _COMMENT.match(text):
      rest = text[mark.end() :]
      # a spreadsheet puts the mark inside the quotes of the first cell
      rest = rest.replace('"', '') if '"' in mark[0] else rest
      found.append(Line(number, rest, True))
    elif not _EMPTY.fullmatch(text):
      found.append(Line(number, text, False))
  return found


def _decode(content: bytes) -> str:
  encoding = chardet.detect(
    content, max_bytes=MOST_BYTES, include_encodings=_ENCODINGS
  )['encoding']
  if encoding is None:
    raise errors.InputError(
      'it is not CSV text in UTF-8, UTF-16, UTF-32 or Windows-1252, '
      '.npy or .npz'
    )
  # byte order marks recur in joined files, and DOS ends a file with Ctrl-Z
  text = content.decode(encoding, 'replace').rstrip('\x1a')
  return re.sub('[\ufeff\u200b]', '', text).replace('\N{MINUS SIGN}', '-')


def _separator(text: str) -> str:
  """Returns what separates a line's cells; a space stands for any blanks."""
  bare = _QUOTED.sub('x', text).strip()
  # a comma comes last, since it may be the decimal mark
  for mark in ';|\t,':
    if mark in bare and not (mark == '\t' and ',\t' in bare):
      return mark
  return ' '


def _cells_of(text: str, mark: str) -> list[str]:
  """Returns a line's cells, without the empty ones at its end."""
  if '"' in text:
    text = ' '.join(text.split()) if mark == ' ' else text
    try:
      found = next(csv.reader([text], delimiter=mark, skipinitialspace=True))
    except csv.Error:
      found = [text]  # an overlong cell, which is then no name and no number
  elif mark == ' ' and ('(' in text or '[' in text):
    found = _WORD_WITH_UNIT.findall(text)
  else:
    found = text.split(None if mark == ' ' else mark)
  found = [cell.strip() for cell in found]
  while found and not found[-1]:
    found.pop()
  return found
