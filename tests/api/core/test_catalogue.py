import tomllib
from importlib import resources

import pytest

from tilesat.core.catalogue import CATALOGUES


@pytest.mark.parametrize("catalogue", CATALOGUES, ids=lambda catalogue: catalogue.file)
def test_the_chips_read_one_by_one_are_those_of_the_whole_file(catalogue):
    chips = {}
    for name, own in tomllib.loads(resources.files("tilesat.core").joinpath(catalogue.file).read_text("utf-8")).items():
        chips[name] = chips.get(own.pop("like", None), {}) | own | {"name": name}
    assert list(catalogue.figures.items()) == list(chips.items())
    assert [catalogue[name.lower()].name for name in chips] == list(chips)
