from itertools import islice

import parserfuzz
import pytest


@pytest.mark.parametrize("group", parserfuzz.PARSERS)
def test_mutated_input_is_read_or_refused(group, tmp_path):
    cases = list(islice(parserfuzz.cases(group, 0, tmp_path), 150))
    assert [case for case in cases if case[2] not in ("read", "refused")] == []
    assert {outcome for _, _, outcome in cases} == {"read", "refused"}
