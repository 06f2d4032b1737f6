"""The base class of the kinds whose frozen backbones read each post once for the whole study."""

from abc import abstractmethod
from collections.abc import Sequence

from riskfold.systems.pretrained import Pretrained
from riskfold.systems.states import States
from riskfold.systems.workspace import Workspace

# Some texts, and the statements that each is read beside.
Questions = tuple[list[str], list[str]]


class ReadsOnce(Pretrained):
    """A system with the trait `reads_once`. The workflow stores what it reads, in batches."""

    @property
    @abstractmethod
    def readers(self) -> dict[str, str]:
        """Return by backbone the digest of all that decides its states, beside a text and a statement."""

    @property
    @abstractmethod
    def posts_per_job(self) -> int: ...

    @abstractmethod
    def questions(self, posts: Sequence[str]) -> list[Questions]:
        """Return all that each of its backbones must read for these posts."""

    @property
    def statements(self) -> list[str]:
        return list(dict.fromkeys(text for _, statements in self.questions([]) for text in statements))

    @abstractmethod
    def read(self, texts: Sequence[str], statements: Sequence[str], work: Workspace) -> list[States]:
        """Return each statement's states, by its first backbone. With a checkpoint, it resumes."""
