"""Token classification: a model gives a tag for each word of a sentence, as in named-entity recognition."""

from collections.abc import Sequence

from samescore._data import hub
from samescore._data.dataset import Metrics
from samescore._data.keys import Names
from samescore._data.task import Samples, Source, Wanted
from samescore._engine.declaration import Declaration
from samescore._errors import InputError
from samescore._models.backend import Backend
from samescore._models.requests import Request
from samescore._tasks._unprompted import UnpromptedTask


class TokenClassification(UnpromptedTask):
    request = Request.TAGS
    usual_metrics = ("entity_f1",)
    suits = ("tags",)
    inputs_hold = ("each sentence's words",)
    target_holds = "their tags"

    #: The names of the target's numbers, from 0.
    tags: Names | None = None

    def columns(self, metrics: Sequence[Declaration]) -> dict[str, Wanted]:
        return self.wanted("tags", "tags")

    def samples(self, source: Source) -> Samples:
        values, [sentences], names = source.values, self.inputs_of(source), self._names(source)
        targets = []
        for row, words in zip(source.kept.tolist(), sentences, strict=True):
            tags = values["target"][row]
            if len(tags) != len(words):
                raise values.refusal("target", row, f"has {len(tags)} tags for {len(words)} words.")
            # Datasets and models number the same tags differently, so a number is never read as the model's.
            if unnamed := [tag for tag in tags if tag.lstrip("-").isdecimal() and tag not in names]:
                problem = f"has the tag {unnamed[0]}. List the names of the numbers from 0, as `tags`."
                raise values.refusal("target", row, problem)
            targets.append([names.get(tag, tag) for tag in tags])
        return Samples(
            model_input=self.model_input(len(sentences), texts=sentences),
            targets={None: targets},
            shown={title: list(map(" ".join, each)) for title, each in self.titled(source).items()},
        )

    def fitted(
        self, samples: Samples, metrics: Metrics, name: str, model: Backend
    ) -> tuple[Samples, Metrics]:
        """Refuse a model that knows none of the data's types, since it could only score 0."""
        super().fitted(samples, metrics, name, model)
        tags = sorted({tag for each in samples.targets[None] for tag in each} - {"O"})
        if model.labels and tags and not {tag[2:] for tag in tags} & {each[2:] for each in model.labels}:
            raise InputError(
                f"The data has the tags {', '.join(tags[:12])}, but {name} has {', '.join(model.labels[:12])}. "
                "Rename the data's with `process`, or the model's in its config's id2label."
            )
        return samples, metrics

    def _names(self, source: Source) -> dict[str, str]:
        field, names = source.values.fields["target"], self.tags or []
        if not names and self.hub and field.table is source.values.rows.table:
            names = hub.classes_of(field.table.source.path, field.table.columns[field.indices[0]])
        return {str(number): name for number, name in enumerate(names)}
