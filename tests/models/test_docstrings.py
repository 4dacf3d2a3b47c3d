"""The examples in the docstrings of the public modules."""

import doctest

import pytest

from somstream.files import models as model_files
from somstream.models import ghsom, kmer, labelling, lattice, map_arrays, som, views


@pytest.mark.parametrize("module", [som, kmer, ghsom, lattice, map_arrays, views, labelling, model_files])
def test_docstring_examples_pass(module):
    result = doctest.testmod(module)
    assert result.attempted > 0
    assert result.failed == 0
