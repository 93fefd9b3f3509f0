from hypothesis import given, settings
from hypothesis import strategies as st

from jobs.runner.masking import Masker

WORDS = st.text("abé", min_size=6, max_size=9)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(WORDS, min_size=1, max_size=3), st.data())
def test_no_secret_gets_through_however_the_output_is_cut(secrets, data):
    parts = data.draw(st.lists(st.sampled_from(secrets) | st.text("abé\n", max_size=5), max_size=8))
    output = "".join(parts).encode()
    cuts = sorted(data.draw(st.lists(st.integers(0, len(output)), max_size=10)))
    masker = Masker(secrets)

    pieces = (output[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True))
    log = b"".join(map(masker.feed, pieces)) + masker.finish()

    assert not any(secret.encode() in log for secret in secrets)
    assert log == output or any(secret.encode() in output for secret in secrets)


def test_output_is_held_back_only_while_it_could_be_a_secret():
    masker = Masker(["first line\n  second line"])
    assert masker.feed(b"10%\rfirst li") == b"10%\r"
    assert masker.feed(b"ght, second line\r\n") == b"first light, ***\r\n"
