"""The report's sections: each table with its figures, its files and its notes."""

from base64 import b64encode
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from riskfold.report import catalogue
from riskfold.report.figures import plots
from riskfold.report.figures.layout import PHONE_WIDTH
from riskfold.report.render.formats import FORMATS
from riskfold.report.scoreboard import Scoreboard
from riskfold.report.table import Mark, Table, legend
from riskfold.report.tables import scores as score_tables
from riskfold.study.lineup import FINAL

MEDIA_TYPES = {"png": "image/png", "pdf": "application/pdf", "csv": "text/csv;charset=utf-8"}
# The study's tables that come first, in this order, and those that have a section of their own.
FIRST = (catalogue.MAIN, catalogue.TEST_MAIN, FINAL, catalogue.TEST)
OF_THE_DATA = (catalogue.DATA, "study/agreement", "study/posts_cut", catalogue.COMPUTE)
# Per figure's name and extension.
FigureFiles = Mapping[str, Mapping[str, bytes]]


@dataclass(frozen=True)
class Files:
    """A table, figure or text in each of its formats, embedded so that the page can be sent on alone."""

    # Without an extension. A file of the results folder has its path there.
    stem: str
    contents: Mapping[str, bytes]

    @property
    def saved_as(self) -> str:
        """Return the name of the download, in which the folders are joined by hyphens."""
        return self.stem.removeprefix("tables/").removeprefix("figures/").replace("/", "-")

    def address(self, extension: str) -> str:
        return _data_address(self.contents[extension], extension)


@dataclass(frozen=True)
class Figure(Files):
    """A figure's files, and the picture that a phone shows in place of a wide one."""

    phone_png: bytes | None = None

    @property
    def inches(self) -> float:
        return plots.width_in_inches(self.contents["png"])

    @property
    def phone_address(self) -> str:
        return _data_address(self.phone_png, "png") if self.phone_png else ""


def _data_address(content: bytes, extension: str) -> str:
    media_type = MEDIA_TYPES.get(extension, "text/plain;charset=utf-8")
    return f"data:{media_type};base64,{b64encode(content).decode()}"


@dataclass(frozen=True)
class Exhibit:
    """A table, with what stands beside it. Its anchor is the stem of its files."""

    table: Table
    files: Files
    figures: Sequence[Figure] = ()
    of_other_systems: Sequence["Exhibit"] = ()


@dataclass(frozen=True)
class Section:
    """A heading of the report, with its exhibits."""

    anchor: str
    title: str
    exhibits: list[Exhibit]


def _table_files(table: Table, name: str, folder: str = "tables/") -> Files:
    return Files(
        folder + name, {extension: write(table, name).encode() for extension, write in FORMATS.items()}
    )


def by_stem(texts: Mapping[str, str]) -> dict[str, Files]:
    """Group text files by their paths without the extension."""
    contents: dict[str, dict[str, bytes]] = {}
    for path, text in texts.items():
        stem, _, extension = path.rpartition(".")
        contents.setdefault(stem, {})[extension] = text.encode()
    return {stem: Files(stem, formats) for stem, formats in contents.items()}


def sections(
    scoreboard: Scoreboard, tables: Mapping[str, Table], figures: FigureFiles, checklist: Exhibit
) -> list[Section]:
    """Return every table of the study, once. The last section is for what else goes into a paper."""
    names = [kind.name for kind in catalogue.study_wide_tables(scoreboard)]

    def exhibits(wanted: Iterable[str]) -> list[Exhibit]:
        return [Exhibit(tables[name], _table_files(tables[name], name)) for name in wanted if name in names]

    overall = exhibits([*FIRST, *(name for name in names if name not in (*FIRST, *OF_THE_DATA))])
    if FINAL not in names:
        best = score_tables.best(scoreboard)
        overall.insert(1, Exhibit(best, _table_files(best, "best", folder="")))
    return [
        Section("overall", "Overview", overall),
        *(
            Section(f"task-{task}", f"Task: {task}", list(_of_task(scoreboard, task, tables, figures)))
            for task in scoreboard.lineup.tasks
        ),
        Section("data", "Data and compute", exhibits(OF_THE_DATA)),
        Section("paper", "For your paper", [checklist]),
    ]


def _of_task(
    scoreboard: Scoreboard, task: str, tables: Mapping[str, Table], figures: FigureFiles
) -> Iterator[Exhibit]:
    for kind in catalogue.task_tables(scoreboard, task):
        name = kind.name_of(task)
        others = kind.others(scoreboard, task)
        yield Exhibit(
            tables[name],
            _table_files(tables[name], name),
            [
                _figure(scoreboard, task, figure, figures[figure], drawer)
                for figure, drawer in kind.figures_of(task).items()
            ],
            [Exhibit(other, _table_files(other, f"{name}/{other.title}", folder="")) for other in others],
        )


def _figure(
    scoreboard: Scoreboard, task: str, name: str, files: Mapping[str, bytes], drawer: plots.Drawer
) -> Figure:
    is_wide = plots.width_in_inches(files["png"]) > PHONE_WIDTH
    return Figure(
        f"figures/{name}", files, plots.render_for_phone(drawer, scoreboard, task) if is_wide else None
    )


def tables_in(shown: Iterable[Section]) -> list[Table]:
    exhibits = [exhibit for section in shown for exhibit in section.exhibits]
    return [part.table for exhibit in exhibits for part in (exhibit, *exhibit.of_other_systems)]


class Notes:
    """The place of each note, so that none is repeated: under its table, or else in a numbered list."""

    def __init__(
        self, tables: Sequence[Table], of_every_table: Sequence[str], warnings: Sequence[str]
    ) -> None:
        uses = Counter(note for table in tables for note in set(table.notes))
        in_order = dict.fromkeys(note for table in tables for note in table.notes)
        # The page's top has the study's notes, and the page gives each table its own legend.
        self._left_out = {*of_every_table, *legend("".join(Mark))}
        said = {*self._left_out, *warnings}
        self.shared = [note for note in in_order if uses[note] > 1 and note not in said]
        self._numbers = {note: ("warning", number) for number, note in enumerate(warnings, 1)}
        self._numbers |= {note: ("note", number) for number, note in enumerate(self.shared, 1)}

    def under(self, table: Table) -> list[str]:
        return [note for note in table.notes if note not in self._numbers and note not in self._left_out]

    def referred_to(self, table: Table) -> list[tuple[str, int]]:
        """Return the list and the number of each note that this table shares."""
        notes = (note for note in table.notes if note not in self._left_out)
        return sorted(self._numbers[note] for note in notes if note in self._numbers)

    def anchor(self, note: str) -> str:
        return "{}-{}".format(*self._numbers[note])
