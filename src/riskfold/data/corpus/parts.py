"""One file of a corpus: its rows, and the count of what was left out of it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from riskfold.core.errors import Refusal
from riskfold.core.evidence import Evidence, characters
from riskfold.data.cells.record import Leniency, Record, Records, pairing_key
from riskfold.data.cells.row_reader import read_records
from riskfold.data.columns import annotator_advice
from riskfold.data.corpus.mapping import FileMapping
from riskfold.data.corpus.rows import is_further
from riskfold.data.faults import DataFinding, name_rows
from riskfold.data.settings import Data
from riskfold.data.tools.exports import read_table

KEY_NAMES = {"row_id": "id", "post": "text", "position": "position", "user": "user"}


@dataclass
class LabelledPart:
    """One labelled file with its rows, while files are stacked or joined."""

    path: Path
    # Where the config has it, such as `labelled.1`.
    key: str
    # What shared tables call it, since a file's name can be a user's.
    name: str
    mapping: FileMapping
    settings: Data
    file: Records = field(init=False)
    # The rows that are still in use.
    kept: list[Record] = field(init=False)
    # For audit.json.
    counts: dict[str, int] = field(default_factory=dict)
    findings: list[DataFinding] = field(default_factory=list)

    def read(
        self,
        required: Collection[str],
        unique: Sequence[str],
        ignored: Collection[str] = (),
        posts: Mapping[str, str] | None = None,
        column_advice: str = "",
    ) -> None:
        """Read the file, with one row for each value of the `unique` roles that it has.

        `posts` are those of the file that this one is joined to, by id or position.
        `column_advice` ends the message if a column is missing.
        """
        spellings = {role: names for role, names in self.mapping.spellings.items() if role not in ignored}
        leniency = Leniency(
            drop_bad_rows=self.settings.bad_rows == "drop",
            helpful=[*filter(is_further, spellings), *([] if "post" in required else ["post"])],
            posts=posts or {},
            posts_by_position=self.settings.join == "position",
            settles_repeats=self.settings.repeated == "first",
            finds_users=True,
            lists_posts=self.mapping.by_user,
        )
        self.file = read_records(
            read_table(self.path, spellings, self.mapping.codebook, needs_post="post" in required),
            spellings,
            {role for role in (*required, *self.mapping.named) if not is_further(role)},
            self.mapping.codebook,
            leniency,
            self.mapping.values,
        )
        self.kept = self.file.usable
        for finding in self.file.findings:
            place = f"{finding.place} of {self.path}" if finding.place else str(self.path)
            self.findings.append(finding._replace(sentence=f"{finding.sentence} ({self.name})", place=place))
        self.counts = {"rows": len(self.file.records), "repeated": 0, "repeated_differing": 0}
        problems = [
            f"{self.key}.columns.{role}: this file must give it, so it cannot be null"
            for role in ("row_id", "post")
            if role in required and role not in self.mapping.spellings
        ]
        for role in unique:
            if role in self.file.roles:
                problems += self.drop_repeats(role, {})
        advice = f"{self.key}: {column_advice}" if column_advice and self.file.column_problems else ""
        try:
            self.file.refuse_problems(problems)
        except Refusal as refusal:
            raise Refusal(f"{refusal}\n{advice}".strip()) from None

    def drop_repeats(self, role: str, seen: dict[str, Record]) -> list[str]:
        """Drop rows whose `role` is in an earlier row or in `seen`, or return that as a problem."""
        refuses = self.settings.repeated == "refuse"
        where = "an earlier file's row" if seen else "an earlier row"
        repeats, differing = [], 0
        # Which of two rows with one key is the bad one cannot be known, so bad rows count as repeats too.
        for record in self.file.records if refuses and not seen else self.kept:
            if (key := record.key(role)) and (first := seen.setdefault(key, record)) is not record:
                repeats.append(record)
                differing += _differ(first, record)
        if not repeats:
            return []
        counted = (
            f"{len(repeats)} row(s) of {self.name} repeat the {KEY_NAMES[role]} of {where}, "
            f"{differing} of them with another label, user or text"
        )
        if refuses:
            rows = name_rows([record.number for record in repeats])
            advice = "or set data.repeated: first" + annotator_advice(self.file.unused, self.mapping.codebook)
            return [f"{counted} ({rows}); keep one row for each {KEY_NAMES[role]}, {advice}"]
        left_out = {record.number for record in repeats}
        self.kept = [record for record in self.kept if record.number not in left_out]
        self.counts["repeated"] += len(repeats)
        self.counts["repeated_differing"] += differing
        self.report(f"{counted}; the first was kept", repeats, for_tables=True)
        return []

    def report(
        self, sentence: str, records: Sequence[Record] = (), advice: str = "", *, for_tables: bool = False
    ) -> None:
        """Add a finding on these rows of the file."""
        place = self.name_rows(records) if records else str(self.path)
        self.findings.append(DataFinding(sentence, advice=advice, place=place, for_tables=for_tables))

    def name_rows(self, records: Sequence[Record]) -> str:
        return f"{name_rows([record.number for record in records])} of {self.path}"


def same_value(role: str, first: object, second: object) -> bool:
    """Return whether two cells agree. White space in a post and the order of phrases do not count."""
    if isinstance(first, Evidence) and isinstance(second, Evidence) and (first.spans or second.spans):
        return characters(first) == characters(second)
    if isinstance(first, list) and isinstance(second, list):
        return set(first) == set(second)
    if role == "post" and isinstance(first, str) and isinstance(second, str):
        return first == second or pairing_key(first) == pairing_key(second)
    return first == second


def _differ(first: Record, second: Record) -> bool:
    roles = (first.values.keys() | second.values.keys()) - {"row_id"}
    return not all(same_value(role, first.values.get(role), second.values.get(role)) for role in roles)
