"""What a bundle carries of the past: its release's results and history, and its baselines."""

from pathlib import Path

from pydantic import ValidationError

from imgbuild.core.errors import BadInput
from imgbuild.engine.node import HERE
from imgbuild.gating.baselines import BUNDLED, Baselines
from imgbuild.image.history import History
from imgbuild.image.journal import Journal
from imgbuild.image.results import Results
from imgbuild.pipeline.task import Task
from imgbuild.recipe.model import Model


class BundledRecords(Model):
    tag: str = ""
    baselines: dict[str, tuple[str, str]] = {}
    """The tag and the identity of each baseline. Its history is of another site."""
    results: tuple[Results, ...] = ()
    history: History | None = None

    @classmethod
    def of(cls, task: Task) -> "BundledRecords":
        recipe, journal = task.recipe, task.journal
        baselines = Baselines.of(recipe, journal)
        named = {name: (one.tag, one.results) for name, one in baselines.all().items()}
        own = baselines.find(recipe.name).results
        records = {one.subject: one for one in (own, *(one for _, one in named.values())) if one}
        return cls(
            tag=recipe.tag,
            baselines={name: (tag, one.subject) for name, (tag, one) in named.items() if one},
            results=tuple(one.public() for one in records.values()),
            history=journal.history(recipe.tag).public(),
        )

    @classmethod
    def read(cls, file: Path | None, bundle: Path) -> "BundledRecords":
        """A bundle of an earlier release has no such file."""
        try:
            return cls.model_validate_json(file.read_bytes()) if file else cls()
        except ValidationError:
            message = f"the results in {bundle} cannot be read"
            raise BadInput(message, "Nothing was loaded. Upgrade imgbuild.") from None

    def text(self) -> str:
        return self.model_dump_json(exclude_defaults=True)

    def load(self, journal: Journal) -> None:
        for record in filter(None, (*self.results, self.history)):
            journal.share(record, [HERE], required=False)
        for name, baseline in self.baselines.items():
            journal.store.remember(BUNDLED, [self.tag, name], baseline)
