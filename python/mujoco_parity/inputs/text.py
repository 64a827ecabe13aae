"""Turns the bytes of a CSV file into lines, and lines into cells."""

import codecs
import csv
import re
from typing import IO, NamedTuple

from mujoco_parity import errors

MOST_BYTES = 256 << 20
MOST_LINES = 4_000_000
LONGEST_LINE = 4_000_000

# the mark of UTF-32 begins with that of UTF-16
_MARKS = (
  ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), 'utf-32'),
  ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), 'utf-16'),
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
    raise errors.InputError('it is not CSV text, .npy or .npz')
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
  encoding = next((e for marks, e in _MARKS if content.startswith(marks)), '')
  if not encoding and content[1:4:2] == b'\0\0':
    encoding = 'utf-16-le'
  elif not encoding and content[0:4:2] == b'\0\0':
    encoding = 'utf-16-be'
  try:
    text = content.decode(encoding or 'utf-8')
  except UnicodeDecodeError:
    content = content.removeprefix(codecs.BOM_UTF8)
    text = content.decode(encoding or 'cp1252', errors='replace')
  # marks recur in joined files, and DOS ends a file with Ctrl-Z
  text = text.replace('\ufeff', '').replace('\u200b', '').rstrip('\x1a')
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
