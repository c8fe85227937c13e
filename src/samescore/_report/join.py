"""Several folders of results as one, with the models of all of them tested against each other."""

import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from samescore._errors import InputError
from samescore._report.document import Document, ModelResult, Planned
from samescore._report.folder import check_folder, claimed, replacing_results, table_name, update_report
from samescore._report.provenance import run_facts
from samescore._report.reading import RESULTS, read_document, read_table
from samescore._report.saved_samples import SavedSamples
from samescore._report.significance import add_tests
from samescore._report.standing import standing_of
from samescore._results.display import printable
from samescore._store.writing import atomically


def join_folders(folders: Sequence[Path], out: Path) -> Document:
    """Write a folder that needs none of the others, nor any model."""
    unique = {folder.resolve(): folder for folder in folders}
    check_folder(out)
    if out.resolve() in unique or ((out / RESULTS).exists() and not read_document(out).sources):
        raise InputError(f"{out} holds results of its own, which would be lost. Give another --out.")
    documents = {folder: read_document(folder) for folder in unique.values()}
    joined = Document([], planned=Planned([], []), run=run_facts(0, None, None, {}))
    origins: list[Path] = []
    for folder, names in _model_names(documents).items():
        document, source = documents[folder], printable(str(folder))
        joined.sources |= document.sources or {source: document.run}
        # The tests were among the folder's own models, so they are made anew.
        joined.results += [
            replace(
                each,
                model=names[each.model],
                source=each.source or source,
                comparisons={},
                leads={},
                behind={},
            )
            for each in document.results
        ]
        joined.groups += [
            replace(each, model=names[each.model], comparisons={}, leads={}, behind={})
            for each in document.groups
        ]
        joined.failures += [replace(each, model=names[each.model]) for each in document.failures]
        origins += [folder] * len(document.results)
        assert joined.planned is not None
        joined.planned.models += [name for name in names.values() if name not in joined.planned.models]
        joined.planned.groups += document.planned.groups if document.planned else []
    done = {(each.model, each.dataset) for each in joined.results}
    joined.failures = [each for each in joined.failures if (each.model, each.dataset) not in done]

    for folder, result in zip(origins, joined.results, strict=True):
        if result.samples:  # Refuse a damaged table under its own path, before anything is replaced.
            read_table(folder, result.samples, [each for each in result.samples.columns if each.role == "id"])
    with claimed(out):
        with replacing_results(out, joined):
            for number, (folder, result) in enumerate(zip(origins, joined.results, strict=True), 1):
                _copy_table(folder, out, number, result)
            samples = SavedSamples(out)
            add_tests(joined, samples)
            joined.standing = standing_of(joined, samples)
        update_report(out, joined)
    return joined


def _model_names(documents: Mapping[Path, Document]) -> dict[Path, dict[str, str]]:
    """A name that two folders use on one dataset stands for two models, such as checkpoints saved to one path."""
    # Files of outputs are on one dataset if they have the same targets, whatever they are called.
    uses = Counter(
        (each.model, each.version if each.mode == "score" else each.dataset)
        for document in documents.values()
        for each in document.results
    )
    clashing = {model for (model, _), count in uses.items() if count > 1}
    return {
        folder: {
            name: f"{name} ({printable(str(folder))})" if name in clashing else name for name in each.models
        }
        for folder, each in documents.items()
    }


def _copy_table(folder: Path, out: Path, number: int, result: ModelResult) -> None:
    if result.samples:
        name = table_name(number, result.model, result.dataset)
        with (folder / result.samples.file).open("rb") as table, atomically(out / name) as copy:
            shutil.copyfileobj(table, copy)
        result.samples = replace(result.samples, file=name, csv=None)
