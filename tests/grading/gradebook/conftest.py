import pytest

from tests.grading.gradebook.term import Term


@pytest.fixture
def term(tmp_path):
    return Term(tmp_path)
