"""Settling a new study's post, id, annotator and user: from the options, by a safe guess, or by asking."""

from collections.abc import Sequence
from pathlib import Path

from riskfold.cli.init.questions import PossibleAnswer, Question, Statements
from riskfold.core.errors import Refusal, suggest
from riskfold.core.reading import MAJORITY, NO_COLUMN
from riskfold.data.cells.table_checks import addresses_problem
from riskfold.data.columns import ANNOTATOR_WORDS, USUAL_USER_COLUMNS, quotable
from riskfold.data.files.fields import name_parts, with_fields
from riskfold.data.files.grid import header_key
from riskfold.data.guess import roles
from riskfold.data.guess.column import RawColumn
from riskfold.data.guess.file import columns_of, lacks_header, read_unknown
from riskfold.data.guess.tasks import guess_tasks
from riskfold.data.tools.reddit import joined_post
from riskfold.data.tools.responses import question_of

STATED = "you said so"
ROLES = ("row_id", "user", "post")
MAX_CANDIDATES = 8
PEOPLE = roles.USER_WORDS | roles.PERSON_WORDS
REDDIT_BODIES = ("selftext", "body")


class SettledRoles:
    """A file's roles. An open question gets its likeliest answer, so that all can be asked at once."""

    def __init__(self, path: Path, said: Statements) -> None:
        if unknown := [role for role in said.columns if role not in ROLES]:
            raise Refusal(f"--column: {unknown[0]!r} is not post, user or row_id. Name a task with --task.")
        if _is_none(said.columns.get("post", "post")):
            raise Refusal("--column post: every study needs its posts. Name their column.")
        self._said = said
        self.questions: list[Question] = []
        # For each role that has a column: its name, and the reason.
        self.columns: dict[str, tuple[str, str]] = {}
        # The keys of the codebook's `reading`.
        self.reading = said.reading.model_dump(exclude_unset=True)
        named = [*said.columns.values(), *said.tasks, self.reading.get("annotator_column", NO_COLUMN)]
        named = [name for name in named if not _is_none(name)]
        self.sheet = read_unknown(path, self.reading, named)
        if not self.sheet.rows:
            raise Refusal(f"{path} has no usable row under its header.")
        if "header" not in self.reading and lacks_header(self.sheet):
            self.reading["header"] = [f"column{number}" for number in range(1, len(self.sheet.header) + 1)]
            self.sheet = read_unknown(path, self.reading, named)
        self._ask_about_status(named)
        self._all = columns_of(self.sheet)
        # Those that have no role so far, and that the user has given none.
        given = {self.column(name) for name in named}
        self.free = [column for column in self._all if column not in given]

        self._stated_tasks = list(map(self.column, said.tasks))
        self.post = self._settle_post()
        annotators = self._settle_annotator()
        self._settle_id(annotators)
        self.split_column, self.parts = self._settle_split()
        self._settle_user(annotators)

    def column(self, name: str) -> RawColumn:
        """Return the column of this name, or else the responses to a question of this name."""
        for names in (
            [column.name for column in self._all],
            [question_of(column.name) for column in self._all],
        ):
            for column, its_name in zip(self._all, names, strict=True):
                if header_key(its_name) == header_key(name):
                    return column
        advice = suggest(name, quotable(column.name for column in self._all))
        raise Refusal(f"{self.sheet.path} has no column {name!r}, or has it twice; {advice}")

    @property
    def listed_columns(self) -> str:
        return f"The columns are {', '.join(map(repr, quotable(self.sheet.header)))}."

    @property
    def mapped(self) -> dict[str, str | None]:
        """Return the roles that the study must map, as the readers would find another column by name."""
        mapped: dict[str, str | None] = {}
        for role in ROLES:
            name = self.columns[role][0] if role in self.columns else None
            usual = USUAL_USER_COLUMNS if role == "user" and not name else [role]
            if any(header_key(header) != header_key(name or "") for header in self.sheet.named(usual)):
                mapped[role] = name
        return mapped

    def _take(self, role: str, name: str, reason: str) -> None:
        self.columns[role] = name, reason
        # A part of an id can also be the user, as a thread is.
        self._use(name, *(name_parts(name) if role == "post" else []))

    def _use(self, *names: str) -> None:
        self.free = [column for column in self.free if header_key(column.name) not in map(header_key, names)]

    def _take_stated(self, role: str) -> bool:
        if (name := self._said.columns.get(role)) is not None and not _is_none(name):
            self._take(role, name if "+" in name else self.column(name).name, STATED)
        return name is not None

    def _ask(
        self, text: str, option: Sequence[str], answers: Sequence[tuple[str, str]], likeliest: str
    ) -> None:
        """Add a question. `option` is the option and its key; `answers` are values with their evidence."""
        candidates = [
            PossibleAnswer([option[0], f"{option[1]}={name}"], evidence, name == likeliest)
            for name, evidence in answers
        ]
        self.questions.append(Question(text, candidates))

    def _ask_about_status(self, named: Sequence[str]) -> None:
        """Ask about a column that is only called `status`: it can be about the post, and say "draft"."""
        if (
            "status_column" in self.reading
            or not self.sheet.findings
            or not (names := self.sheet.named(["status"]))
        ):
            return
        whole = read_unknown(self.sheet.path, self.reading | {"status_column": NO_COLUMN}, named)
        if (count := len(whole.rows) - len(self.sheet.rows)) > 0:
            answers = [
                (names[0], f"yes; {count} rows of rejected or unfinished work are left out"),
                (NO_COLUMN, "no, it is about the post"),
            ]
            self._ask(
                f"Is {names[0]!r} about the annotation?", ("--reading", "status_column"), answers, names[0]
            )

    def _settle_post(self) -> RawColumn:
        if self._take_stated("post"):
            return self._joined(self.columns["post"][0])
        if not (texts := roles.likely_posts(self.free, self._stated_tasks)[:MAX_CANDIDATES]):
            for column in self.free:
                if column.words & roles.POST_WORDS and (
                    problem := addresses_problem(column.name, column.keys)
                ):
                    raise Refusal(f"{self.sheet.path}: {problem}.")
            raise Refusal(
                f"{self.sheet.path}: no column seems to hold posts. Name it with --column post=NAME. "
                f"{self.listed_columns}"
            )
        # Reddit's title is the start of the post.
        has_title = self.sheet.has("title")
        names = [
            f"title+{text.name}" if has_title and text.name in REDDIT_BODIES else text.name for text in texts
        ]
        if len(texts) > 1:
            # A long tweet has its whole text in a field that a short one lacks.
            if len(texts[0].filled) < len(texts[1].filled):
                names[0] = f"{texts[0].name}|{texts[1].name}"
            evidence = (
                f"{len(text.filled)} texts of about {text.mean_length:.0f} characters" for text in texts
            )
            answers = list(zip(names, evidence, strict=True))
            self._ask("Which column holds the posts?", ("--column", "post"), answers, names[0])
        self._take("post", names[0], "it holds the texts")
        return self._joined(names[0])

    def _joined(self, name: str) -> RawColumn:
        """Return the post as the readers give it, where it is made of several columns."""
        parts = name.split("+")
        if "|" in name and (sheet := with_fields(self.sheet, [name])).has(name):
            return RawColumn(name, sheet.column(name))
        if len(parts) == 1 or not all(self.sheet.named([part]) for part in parts):
            return self.column(name)
        rows = zip(*(self.column(part).cells for part in parts), strict=True)
        return RawColumn(name, list(map(joined_post, rows)))

    def _settle_annotator(self) -> list[str] | None:
        """Return each row's annotator, if a post can have several."""
        if annotations := self.sheet.annotations:
            self._use("annotator")
            if len(set(annotations)) == len({annotation.post for annotation in annotations}):
                return None
            self.reading.setdefault("annotator", MAJORITY)
            return [annotation.annotator for annotation in annotations]
        if (name := self.reading.pop("annotator_column", None)) is None:
            found = roles.likely_annotators(self.free, self.post)[:MAX_CANDIDATES]
            named = [column for column in found if roles.is_named(column, ANNOTATOR_WORDS)]
            people = named or [column for column in found if roles.is_named(column, PEOPLE)]
            name = people[0].name if people else NO_COLUMN
            if found and len(named) != 1:
                answers = [(column.name, f"{len(column.values)} values") for column in found]
                answers.append((NO_COLUMN, "each row is a post of its own"))
                text = (
                    "Posts repeat. Does a column name the annotator of each row? Their majority would count."
                )
                self._ask(text, ("--reading", "annotator_column"), answers, name)
        if _is_none(name):
            return None
        self._use(name)
        self.reading |= {"annotator_column": name, "annotator": self.reading.get("annotator", MAJORITY)}
        return self.column(name).keys

    def _settle_id(self, annotators: list[str] | None) -> None:
        if self._take_stated("row_id"):
            return
        free = [column for column in self.free if column.name != "annotation_id"]
        # A thread that was named as the user can still be a part of the id.
        groups = [column for column in self._all if column.name == self._said.columns.get("user")]
        if not (parts := roles.find_id([*groups, *free] if annotators else free, self.post, annotators)):
            return
        name = "+".join(part.name for part in parts)
        if len(parts) > 1 or parts[0] in groups:
            answers = [
                (name, "its rows have one text; ids are stored in the results"),
                (NO_COLUMN, "its text"),
            ]
            self._ask(
                "What do the annotators' rows of one post share?", ("--column", "row_id"), answers, name
            )
        self._take("row_id", name, "each post has its own")

    def _settle_split(self) -> tuple[str | None, dict[str, str]]:
        for column in self.free:
            if parts := roles.split_parts(column):
                self._use(column.name)
                return column.name, parts
        return None, {}

    def _settle_user(self, annotators: list[str] | None) -> None:
        if self._take_stated("user"):
            return
        others = [
            column for column in self.free if not column.words & (roles.NOT_LABELS | roles.PERSON_WORDS)
        ]
        tasks = guess_tasks(others, self.post, are_answers=False)
        labels = [*self._stated_tasks, *(column for task in tasks for column in task.columns)]
        free = [
            column
            for column in self.free
            if column not in labels and column.name not in self.sheet.answer_columns
        ]
        if annotators:
            free = [column for column in free if roles.is_shared_by_votes(column, self.post, annotators)]
        found = list(roles.likely_users(free, labels, self.post))
        named = [column for column, _, _ in found if roles.is_named(column, roles.USER_WORDS)]
        likely = [column for column, _, is_likely in found if is_likely]
        likeliest = next((column for column in [*named, *likely] if column in likely), None)
        rivals = [*named, *(column for column in likely if roles.is_named(column, PEOPLE))]
        is_plain = likeliest in named and all(column.recodes(named[0]) for column in rivals)
        if likeliest and is_plain and len(likeliest.values) >= roles.MIN_USERS:
            self._take("user", likeliest.name, f"by its name; {len(likeliest.values)} users")
            return
        found.sort(key=lambda candidate: (candidate[0] is not likeliest, not candidate[2]))
        answers = [(column.name, evidence) for column, evidence, _ in found[:MAX_CANDIDATES]]
        answers.append((NO_COLUMN, "no column does; one writer's posts can then raise each other's scores"))
        text = "Which column names the writer, or else the thread? Posts that share it stay in one fold."
        self._ask(text, ("--column", "user"), answers, likeliest.name if likeliest else NO_COLUMN)
        if likeliest:
            self._take("user", likeliest.name, "")


def _is_none(name: str) -> bool:
    return name.strip().casefold() in (NO_COLUMN, "null", "")
