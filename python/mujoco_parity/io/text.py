"""Turns the bytes of a CSV file into lines, and lines into cells."""

import csv
import math
import re
from typing import IO, NamedTuple

import charset_normalizer

from mujoco_parity import errors

MOST_BYTES = 256 << 20
MOST_LINES = 4_000_000
LONGEST_LINE = 4_000_000

_ENCODINGS = (
  'utf_8 utf_16 utf_16_le utf_16_be utf_32 utf_32_le utf_32_be cp1252'.split()
)
_NOT_TEXT = (
  'it is not CSV text in UTF-8, UTF-16, UTF-32 or Windows-1252, .npy or .npz'
)
_BINARY = re.compile('[\x00-\x08\x0e-\x19]')
_EMPTY = re.compile(r'[\s,;|"]*')
# a spreadsheet's #N/A or #DIV/0! is a bad cell, and must not hide its row
_COMMENT = re.compile(
  r'\s*"?(#(?!N/A|NV\b|[A-Z/0]+[!?]|#{2,}[,;\t]\s*[-\d])+|//|```)\s*'
)
_QUOTED = re.compile(r'"[^"]*"')


class Line(NamedTuple):
  """A line that is not empty. A comment's text is without its mark."""

  number: int
  text: str
  comment: bool


def lines(file: IO[bytes]) -> list[Line]:
  """Returns the lines of a file, without those that hold only separators."""
  if file.seek(0, 2) > MOST_BYTES:
    raise errors.InputError(
      f'a CSV may be at most {MOST_BYTES >> 20} MiB; use .npz for more'
    )
  file.seek(0)
  content = _decode(file.read()).replace('\r\n', '\n').replace('\r', '\n')
  if _BINARY.search(content, 0, 4096):
    raise errors.InputError(_NOT_TEXT)
  if content.count('\n') > MOST_LINES:
    raise errors.InputError(f'a CSV may have at most {MOST_LINES:,} lines')
  found = []
  for number, text in enumerate(content.split('\n'), 1):
    if len(text) > LONGEST_LINE:
      raise errors.InputError(
        f'line {number} is longer than {LONGEST_LINE:,} characters'
      )
    if mark := _COMMENT.match(text):
      found.append(Line(number, text[mark.end() :], True))
    elif not _EMPTY.fullmatch(text):
      found.append(Line(number, text, False))
  return found


def _decode(content: bytes) -> str:
  # no threshold, since a table need not look like prose
  match = charset_normalizer.from_bytes(
    content, cp_isolation=_ENCODINGS, threshold=math.inf
  ).best()
  if match is None:
    raise errors.InputError(_NOT_TEXT)
  # marks recur in joined files, and DOS ends a file with Ctrl-Z
  text = str(match).replace('\ufeff', '').replace('\u200b', '').rstrip('\x1a')
  return text.replace('\N{MINUS SIGN}', '-')


def separator(text: str) -> str:
  """Returns what separates a line's cells; a space stands for any blanks."""
  bare = _QUOTED.sub('x', text).strip()
  # a comma comes last, since it may be the decimal mark
  for mark in ';|\t,':
    if mark in bare and not (mark == '\t' and ',\t' in bare):
      return mark
  return ' '


def cells(text: str, mark: str) -> list[str]:
  """Returns a line's cells, without the empty ones at its end."""
  if '"' in text:
    text = ' '.join(text.split()) if mark == ' ' else text
    try:
      found = next(csv.reader([text], delimiter=mark, skipinitialspace=True))
    except csv.Error:
      found = [text]  # an overlong cell, which is then no name and no number
  else:
    found = text.split(None if mark == ' ' else mark)
  found = [cell.strip() for cell in found]
  while found and not found[-1]:
    found.pop()
  return found
