import random

import pytest

from emberboost.base import log
from emberboost.base.decoding import as_utf8
from emberboost.base.errors import InputError

NUMBERS = "0.125,-3.5,7\n" * 3000


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("text", ["größe,Genève,y\n" + NUMBERS, f"a,b,c\n{NUMBERS}São Paulo,€5,1\n", "a\n1\n"], ids=len)
def test_the_usual_encodings_are_read(text, encoding):
    assert as_utf8(text.encode(encoding)) == text.encode()


@pytest.mark.parametrize("words", ["да нет", "Huế Đà", "€5 °C ±2 ½", "λ δ", "é è", "北京 😀", "#$% <|~ aBcD"])
def test_utf8_is_never_taken_for_anything_else(words):
    rng = random.Random(0)
    for n_rows in (1, 2, 3, 5, 20, 400):
        text = "name\n" + "".join(rng.choice(words.split()) + "\n" for _ in range(n_rows))
        assert as_utf8(text.encode()) == text.encode()


@pytest.mark.parametrize("n_numbers", [0, 300, None])
def test_another_alphabet_is_refused(n_numbers):
    with pytest.raises(InputError, match="save it as UTF-8"):
        as_utf8(("возраст,доход,y\n" + NUMBERS[:n_numbers]).encode("cp1251"))


@pytest.mark.parametrize(
    "row", ["Köln".encode(), "€5".encode(), "Омск".encode("cp1251"), "Αθήνα".encode("cp1253")], ids=repr
)
def test_one_row_in_another_encoding_is_refused_with_its_line(row):
    with pytest.raises(InputError, match="line 3002 is not Windows-1252"):
        as_utf8(f"größe,b,c\n{NUMBERS}".encode("cp1252") + row + b",1,2\n")


def test_a_reading_as_windows_1252_is_shown_since_other_code_pages_pass_for_it():
    with log.captured() as messages:
        as_utf8("città,það,Å²,é\xa0»\n".encode("cp1252"))
        as_utf8("Gdańsk\n".encode("cp1250"))
        as_utf8("Gdańsk\n".encode())
    assert [text.split("'")[1] for _, text in messages] == ["città,það,Å²,", "Gdañsk\\n"]
