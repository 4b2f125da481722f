import random

import pytest

from emberboost.base.decoding import decode
from emberboost.base.errors import InputError

NUMBERS = "0.125,-3.5,7\n" * 3000


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("text", ["größe,Genève,y\n" + NUMBERS, f"a,b,c\n{NUMBERS}São Paulo,€5,1\n", "a\n1\n"], ids=len)
def test_the_usual_encodings_are_read(text, encoding):
    assert decode(text.encode(encoding)) == text


@pytest.mark.parametrize("words", ["да нет", "Huế Đà", "€5 °C ±2 ½", "λ δ", "é è", "北京 😀", "#$% <|~ aBcD"])
def test_utf8_is_never_taken_for_anything_else(words):
    rng = random.Random(0)
    for n_rows in (1, 2, 3, 5, 20, 400):
        text = "name\n" + "".join(rng.choice(words.split()) + "\n" for _ in range(n_rows))
        assert decode(text.encode()) == text


@pytest.mark.parametrize("n_numbers", [0, 300, None])
def test_another_alphabet_is_refused(n_numbers):
    with pytest.raises(InputError, match="save it as UTF-8"):
        decode(("возраст,доход,y\n" + NUMBERS[:n_numbers]).encode("cp1251"))
