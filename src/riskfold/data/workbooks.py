"""What the spreadsheet library does not tell about an xlsx file."""

import re
from functools import reduce
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree
from zipfile import ZipFile, is_zipfile

# A cell that holds an error, or a formula that no program has computed.
NO_VALUE = re.compile(
    rb'<c r="([A-Z]{1,3})([0-9]+)"(?:[^>]* t="e"'
    rb'|(?![^>]* t="str")[^>]*><f[^>]*>[^<]*</f>(?:<v ?/>|<v></v>)?</c>)'
)


def unpacked_size(path: Path) -> int:
    if not is_zipfile(path):
        return path.stat().st_size
    with ZipFile(path) as archive:
        return sum(part.file_size for part in archive.infolist())


def cells_without_value(path: Path, sheet: str) -> set[tuple[int, int]]:
    """Row numbers and column indices. The library reads these as blank, and a blank can mean "none"."""
    if not is_zipfile(path):
        return set()
    with ZipFile(path) as archive:
        parts = _parts_of(archive, sheet)
        found = [cell for part in parts for cell in NO_VALUE.findall(archive.read(part))]
    return {(int(row), _column_index(letters)) for letters, row in found}


def _parts_of(archive: ZipFile, sheet: str) -> list[str]:
    names = ["xl/workbook.xml", "xl/_rels/workbook.xml.rels"]
    if not set(names) <= set(archive.namelist()):
        return []
    book, links = (ElementTree.fromstring(archive.read(name)) for name in names)
    entries = (entry for entry in book.iterfind(".//{*}sheet") if entry.get("name") == sheet)
    ids = {value for entry in entries for key, value in entry.items() if key.endswith("}id")}
    targets = (PurePosixPath("/xl", link.get("Target", "")) for link in links if link.get("Id") in ids)
    return [part for target in targets if (part := str(target)[1:]) in archive.namelist()]


def _column_index(letters: bytes) -> int:
    return reduce(lambda number, letter: 26 * number + letter - ord("A") + 1, letters, 0) - 1
