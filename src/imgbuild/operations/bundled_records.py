"""The results and histories that a bundle carries: its release's own, and its baselines'."""

from pathlib import Path

from pydantic import ValidationError

from imgbuild.core.errors import BadInput
from imgbuild.engine.node import HERE
from imgbuild.gating.baselines import BUNDLED_TAGS, Baselines
from imgbuild.gating.definition import define_gates
from imgbuild.gating.payload import Payload
from imgbuild.image.history import History
from imgbuild.image.journal import Journal
from imgbuild.image.results import Results
from imgbuild.pipeline.task import Task
from imgbuild.recipe.lock import Lock
from imgbuild.recipe.model import Model


class BundledRecords(Model):
    tag: str = ""
    baselines: dict[str, str] = {}
    """The tag of each baseline."""
    results: tuple[Results, ...] = ()
    histories: tuple[History, ...] = ()

    @classmethod
    def of(cls, task: Task, lock: Lock) -> "BundledRecords":
        recipe, journal = task.recipe, task.journal
        gates = define_gates(recipe, lock, Payload.of(recipe.workspace))
        baselines = Baselines(recipe, gates, journal)
        named = baselines.all()
        by_tag = {one.tag: one.results for one in (baselines.find(recipe.name), *named.values())}
        results, histories = [], []
        for tag, known in by_tag.items():
            if not known:
                continue
            history = journal.history(tag)
            last = [move.identity for move in history.state().images[-1:]]
            if tag != recipe.tag and last != [known.subject] and not history.moves:
                # No build gave the image this name, and the bundle does not hold the image itself.
                history = history.adding(history.new_move("set", identity=known.subject))
            results.append(known.public())
            histories.append(history.public())
        tags = {name: one.tag for name, one in named.items()}
        return cls(tag=recipe.tag, baselines=tags, results=(*results,), histories=(*histories,))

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
        for record in (*self.results, *self.histories):
            journal.share(record, [HERE], required=False)
        for name, tag in self.baselines.items():
            journal.store.remember(BUNDLED_TAGS, [self.tag, name], tag)
