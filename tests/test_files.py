import string

from hypothesis import example, given
from hypothesis import strategies as st

import dalsegno as ds
from dalsegno import files

PIECES = st.sampled_from(["exp+MFCC40dB-v2", "+AGE-", "+ZeVnLIqe-", "~{<:Ky2;S{#,~}", "@", "\n"])


@given(
    st.lists(PIECES | st.text(string.ascii_letters + string.digits + string.punctuation + " \n")), st.integers(0, 300)
)
@example(["name: exp+MFCC40dB-v2\n"], 300)
def test_plain_ascii_is_read_as_it_is(tmp_path_factory, pieces, padding):
    path, text = tmp_path_factory.getbasetemp() / "ascii.txt", "".join(pieces) + "key: 1\n" * padding
    path.write_bytes(text.encode())
    assert files.read_text(path, max_bytes=2**20, error=ds.Error) == text
