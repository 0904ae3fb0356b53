import pytest

import credal_jax as cj


def read(tmp_path, answers):
    (tmp_path / "old.csv").write_text("text,tags\na,joy\nb,fear;joy\nc,fear\n")
    header = "text,concepts.fear,concepts.joy,split,queued_for\n"
    rows = "".join(f"new {i},{x},train,data\n" for i, x in enumerate(answers))
    (tmp_path / "queue.csv").write_text(header + rows)
    return cj.read_votes([tmp_path / "old.csv", tmp_path / "queue.csv"], multi_label="tags")


def test_ticks_with_no_noes_are_refused(tmp_path):
    with pytest.raises(cj.CredalError, match="Type 'no' where one does not"):
        read(tmp_path, ["yes,", ",yes"])


def test_a_blank_beside_noes_was_not_checked(tmp_path):
    table = read(tmp_path, ["yes,no", ",yes"])
    assert table.votes[3:].tolist() == [[[0, 1], [1, 0]], [[0, 0], [0, 1]]]
