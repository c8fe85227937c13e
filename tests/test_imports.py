"""`make lint` checks the order of the packages. This checks the files within them."""

import graphlib

import grimp


def test_no_files_import_each_other_in_a_circle():
    graph = grimp.build_graph("samescore", cache_dir=None)
    # The top package imports nothing until one of its public names is used.
    imports = {each: graph.find_modules_directly_imported_by(each) for each in graph.modules - {"samescore"}}
    assert set(graphlib.TopologicalSorter(imports).static_order()) >= set(imports)
